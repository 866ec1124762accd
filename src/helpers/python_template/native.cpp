// The native half of the Python template. template.py loads it, and has the hooks that it calls.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"
#include "cell/init/template.hpp"
#include "cell/session/session.hpp"
#include "helpers/python_template/api.hpp"
#include "helpers/python_template/helpers.hpp"

namespace agentbox::languages {
namespace {

/// A fork copies each page that it writes to. With the gaps in the heap used up, what it allocates lies
/// together on a few pages.
void fill_gaps() {
    constexpr std::size_t fresh_run = 8192;
    constexpr std::size_t largest_pooled = 512;
    for (std::size_t size = 16; size <= largest_pooled; size += 16) {
        std::uintptr_t next = 0;
        for (std::size_t run = 0, tries = 0; run < fresh_run && tries < 20'000; ++tries) {
            const auto block = reinterpret_cast<std::uintptr_t>(PyObject_Malloc(size));
            run = block == next ? run + size : 0;
            next = block + size;
        }
    }
}

/// Results are not released: there are a handful in the life of a process.
PyObject* checked(PyObject* result) {
    if (result != nullptr) return result;
    PyErr_Print();
    throw HostError{"the Python template failed"};
}

std::string text_from(PyObject* hooks, const char* hook) {
    return PyBytes_AsString(checked(PyObject_CallMethod(hooks, hook, nullptr)));
}

std::vector<std::string> lines_from(PyObject* hooks, const char* hook) {
    const auto text = text_from(hooks, hook);
    const auto lines = sys::split(text, "\n");
    return {lines.begin(), lines.end()};
}

/// Whatever the program has done to `object`, a failure here only costs it the early exit.
PyObject* try_call(PyObject* object, const char* method) {
    PyObject* result = object == nullptr ? nullptr : PyObject_CallMethod(object, method, nullptr);
    PyErr_Clear();
    return result;
}

void flush_streams() {
    for (const char* stream : {"stderr", "stdout"}) try_call(PySys_GetObject(stream), "flush");
}

bool is_traced() {
    static PyObject* const sys = PyImport_AddModule("sys");  // NOLINT(*-avoid-non-const-global-variables)
    return std::ranges::any_of(std::array{"gettrace", "getprofile"}, [](const char* getter) {
        PyObject* tracer = try_call(sys, getter);
        return tracer != nullptr && PyObject_IsTrue(tracer) != 0;
    });
}

void note_exit_code(PyObject* hooks, PyObject* code) {
    if (code != nullptr) PyObject_SetAttrString(hooks, "exit_code", code);
    PyErr_Clear();
}

void forget_file(PyObject* globals) {
    for (const char* name : {"__file__", "__cached__"}) {
        if (PyDict_DelItemString(globals, name) != 0) PyErr_Clear();
    }
}

/// Runs main.py and ends as Modules/main.c does.
[[noreturn]] void run_script(PyObject* hooks, FILE* script, const std::string& path,
                             bool forgets_file_first) {
    PyObject* globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    PyObject_GC_UnTrack(globals);  // This thaws it, so that a teardown collects it.
    PyObject_GC_Track(globals);
    const bool raised =
        PyRun_FileExFlags(script, path.c_str(), py_file_input, globals, globals, 1, nullptr) == nullptr;
    const bool exits = raised && PyErr_ExceptionMatches(PyExc_SystemExit) != 0;
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    const bool interrupted = type == PyExc_KeyboardInterrupt;

    flush_streams();
    if (is_traced()) try_call(hooks, "withdraw");
    if (exits) note_exit_code(hooks, PyObject_GetAttrString(value, "code"));
    if (forgets_file_first) forget_file(globals);
    PyErr_Restore(type, value, traceback);
    if (raised) PyErr_Print();  // For SystemExit, it does not return.
    if (!forgets_file_first) forget_file(globals);

    if (!interrupted) {
        note_exit_code(hooks, PyLong_FromLong(raised ? 1 : 0));
        Py_Exit(raised ? 1 : 0);
    }
    Py_FinalizeEx();
    if (std::signal(SIGINT, SIG_DFL) != SIG_ERR) ::kill(::getpid(), SIGINT);
    ::_exit(128 + SIGINT);
}

/// Takes the page faults that any call would, while no caller is waiting.
void rehearse(PyObject* hooks) {
    std::string source = "def f(x):\n    return str([x * 7, 'a'])\nprint(f(6 * 7)[:0], end='', file=out)\n";
    FILE* script = ::fmemopen(source.data(), source.size(), "rb");
    PyObject* globals = checked(PyObject_CallMethod(hooks, "trial_globals", nullptr));
    if (script != nullptr) PyRun_FileExFlags(script, "main.py", py_file_input, globals, globals, 1, nullptr);
    PyErr_Clear();
    flush_streams();
    is_traced();
    note_exit_code(hooks, PyObject_GetAttrString(hooks, "exit_code"));
    try_call(hooks, "rehearse_exit");
}

void run_call(PyObject* hooks, cell::Worker& worker) {
    PyOS_AfterFork_Child();
    checked(PyObject_CallMethod(hooks, "reseed", nullptr));
    const bool forgets_file_first =
        PyObject_IsTrue(checked(PyObject_GetAttrString(hooks, "forgets_file_first"))) != 0;
    if (!worker.has_call()) rehearse(hooks);
    const auto start = worker.await_start();
    for (const auto& variable : start.environment) {
        checked(PyObject_CallMethod(hooks, "set_variable", "(y)", variable.c_str()));
    }
    if (worker.has_input_file()) checked(PyObject_CallMethod(hooks, "reopen_stdin", nullptr));
    const auto path = start.cwd + "/main.py";
    if (path != layout::python_script) checked(PyObject_CallMethod(hooks, "move_to", "(y)", path.c_str()));
    std::string code = start.argv.back();  // For a session's interpreter, what follows -c.
    FILE* script = start.action == protocol::Action::session ? ::fmemopen(code.data(), code.size(), "rb")
                                                             : std::fopen(path.c_str(), "rbe");
    sys::check(script == nullptr ? -1 : 0, "open {}", path);
    worker.detach();
    announce_exit_to(worker);
    run_script(hooks, script, path, forgets_file_first);
}

[[noreturn]] void serve(PyObject* hooks) {
    cell::ChannelFromTemplate spawner{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::live_and_exit(spawner, [&] {
        Py_LeaveRecursiveCall();  // The call that brought us here would count against the program's depth.
        add_helpers(hooks);
        if (const auto fault = text_from(hooks, "prepare"); !fault.empty()) throw PolicyError{fault};
        const protocol::TemplateReady ready{lines_from(hooks, "modules"), lines_from(hooks, "variables")};
        fill_gaps();
        PyOS_BeforeFork();  // Once: this process runs no more Python.
        cell::serve_cells(spawner, ready,
                          {.session_main = cell::session::serve,
                           .worker_main = [hooks](cell::Worker& worker) { run_call(hooks, worker); }});
    });
}

}  // namespace
}  // namespace agentbox::languages

extern "C" {

AGENTBOX_API void agentbox_serve(PyObject* hooks, PyObject* /*type*/, PyObject* /*value*/,
                                 PyObject* /*traceback*/) {
    agentbox::languages::serve(hooks);
}
}
