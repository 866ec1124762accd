#include "helpers/python_template/native.hpp"

#include <link.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"
#include "helpers/python_template/joined_print.hpp"

namespace agentbox::languages {
namespace {

const cell::WorkerLink* running_call = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

void flush_and_announce(int status, void* /*unused*/) {
    static_cast<void>(std::fflush(nullptr));
    if (running_call != nullptr) running_call->announce_exit(status);
}

/// A handler that is added while destructors run comes after all of them, when only stdio is left.
[[gnu::destructor]] void announce_exit_last() {
    ::on_exit(flush_and_announce, nullptr);
}

int argument(PyObject* arguments, long index) {
    return static_cast<int>(PyLong_AsLong(PyTuple_GetItem(arguments, index)));
}

/// Counts open descriptors from a number up. The kernel hands out the lowest free one, so checking a few is
/// enough.
PyObject* has_descriptors_from(PyObject* /*self*/, PyObject* arguments) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    std::array<pollfd, 256> descriptors{};
    std::size_t count = 0;
    for (int fd = argument(arguments, 0);
         static_cast<rlim_t>(fd) < std::min<rlim_t>(limit.rlim_cur, descriptors.size()); ++fd) {
        descriptors.at(count++).fd = fd;
    }
    ::poll(descriptors.data(), count, 0);
    const auto is_open = [](const pollfd& each) { return each.revents != POLLNVAL; };
    return PyLong_FromLong(std::count_if(descriptors.begin(), descriptors.begin() + count, is_open));
}

PyObject* libraries_ever_loaded(PyObject* /*self*/, PyObject* /*arguments*/) {
    const auto count = [](dl_phdr_info* first, std::size_t, void*) {
        return static_cast<int>(first->dlpi_adds);
    };
    return PyLong_FromLong(::dl_iterate_phdr(count, nullptr));
}

PyObject* exit_process(PyObject* /*self*/, PyObject* arguments) {
    const int status = argument(arguments, 0);
    if (argument(arguments, 1) != 0) std::exit(status);  // NOLINT(concurrency-mt-unsafe)
    flush_and_announce(status, nullptr);
    ::_exit(status);
}

PyObject* call_in_turn(PyObject* parts, PyObject* arguments) {
    PyObject* name = PyTuple_GetItem(arguments, 0);
    if (name == nullptr) return nullptr;
    if (PyDict_GetItem(PyTuple_GetItem(parts, 0), name) != nullptr) {
        PyObject* result = PyObject_CallObject(PyTuple_GetItem(parts, 1), arguments);
        if (result != &_Py_NoneStruct) return result;
        Py_DecRef(result);
    }
    return PyObject_CallObject(PyTuple_GetItem(parts, 2), arguments);
}

PyObject* chain(PyObject* /*self*/, PyObject* parts) {
    static PyMethodDef method{"chained", call_in_turn, py_takes_tuple, nullptr};
    return PyCFunction_NewEx(&method, parts, nullptr);
}

/// Gives template.py the functions that cannot be written in Python, as attributes of `hooks`.
void add_native_functions(PyObject* hooks) {
    static std::array<PyMethodDef, 4> methods{{
        {"has_descriptors_from", has_descriptors_from, py_takes_tuple, nullptr},
        {"libraries_ever_loaded", libraries_ever_loaded, py_takes_tuple, nullptr},
        {"exit_process", exit_process, py_takes_tuple, nullptr},
        {"chain", chain, py_takes_tuple, nullptr},
    }};
    for (auto& method : methods) {
        PyObject_SetAttrString(hooks, method.name, PyCFunction_NewEx(&method, nullptr, nullptr));
    }
}

/// A fork copies each page that it writes to. With the gaps in the heap used up, what it allocates lies
/// together on a few pages.
void fill_heap_gaps() {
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
    PyObject* main = PyImport_AddModule("__main__");
    Py_IncRef(main);  // The program may take it out of sys.modules.
    PyObject* globals = PyModule_GetDict(main);
    PyObject_GC_UnTrack(globals);  // Undoes gc.freeze for it, so that a teardown collects it.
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
    if (is_traced()) try_call(hooks, "unregister_at_exit");
    if (exits) note_exit_code(hooks, PyObject_GetAttrString(value, "code"));
    if (forgets_file_first) forget_file(globals);
    PyErr_Restore(type, value, traceback);
    if (raised) PyErr_Print();  // For SystemExit, it does not return.
    if (!forgets_file_first) forget_file(globals);
    Py_DecRef(main);

    if (!interrupted) {
        note_exit_code(hooks, PyLong_FromLong(raised ? 1 : 0));
        Py_Exit(raised ? 1 : 0);
    }
    Py_FinalizeEx();
    if (std::signal(SIGINT, SIG_DFL) != SIG_ERR) ::kill(::getpid(), SIGINT);
    ::_exit(128 + SIGINT);
}

/// Takes the page faults that any call would, while no caller is waiting.
void warm_up(PyObject* hooks) {
    std::string source = "def f(x):\n    return str([x * 7, 'a'])\nprint(f(6 * 7)[:0], end='', file=out)\n";
    FILE* script = ::fmemopen(source.data(), source.size(), "rb");
    PyObject* globals = checked(PyObject_CallMethod(hooks, "warm_up_globals", nullptr));
    if (script != nullptr) PyRun_FileExFlags(script, "main.py", py_file_input, globals, globals, 1, nullptr);
    PyErr_Clear();
    flush_streams();
    is_traced();
    note_exit_code(hooks, PyObject_GetAttrString(hooks, "exit_code"));
    try_call(hooks, "warm_up_exit");
}

}  // namespace

void run_call(PyObject* hooks, cell::WorkerLink& worker) {
    const bool forgets_file_first =
        PyObject_IsTrue(checked(PyObject_GetAttrString(hooks, "forgets_file_first"))) != 0;
    if (!worker.has_call()) worker.prepare_start();
    if (!worker.has_call()) warm_up(hooks);
    const auto start = worker.await_start();
    for (const auto& variable : start.environment) {
        checked(PyObject_CallMethod(hooks, "set_variable", "(y)", variable.c_str()));
    }
    if (worker.has_input_file()) checked(PyObject_CallMethod(hooks, "reopen_stdin", nullptr));
    const bool names_whole_path =
        start.action == protocol::Action::program && start.argv.back() == layout::python_script;
    const auto path = names_whole_path ? layout::python_script : start.cwd + "/main.py";
    if (names_whole_path) checked(PyObject_CallMethod(hooks, "name_whole_path", nullptr));
    if (path != layout::python_script) checked(PyObject_CallMethod(hooks, "move_to", "(y)", path.c_str()));
    std::string code = start.argv.back();  // For a session's interpreter, what follows -c.
    FILE* script = start.action == protocol::Action::session ? ::fmemopen(code.data(), code.size(), "rb")
                                                             : std::fopen(path.c_str(), "rbe");
    sys::check(script == nullptr ? -1 : 0, "open {}", path);
    worker.detach();
    running_call = &worker;  // However this process exits, the worker now announces it last of all.
    run_script(hooks, script, path, forgets_file_first);
}

void prepare_interpreter(PyObject* hooks) {
    Py_LeaveRecursiveCall();  // The call that brought us here would count against the program's depth.
    add_native_functions(hooks);
    install_joined_print();
    if (const auto fault = text_from(hooks, "prepare"); !fault.empty()) throw PolicyError{fault};
}

protocol::TemplateReady prepare_to_fork(PyObject* hooks) {
    protocol::TemplateReady ready{lines_from(hooks, "modules"), lines_from(hooks, "variables")};
    fill_heap_gaps();
    PyOS_BeforeFork();  // Once: this process runs no more Python.
    return ready;
}

void resume_after_fork(PyObject* hooks) {
    PyOS_AfterFork_Child();
    checked(PyObject_CallMethod(hooks, "reseed", nullptr));
}

}  // namespace agentbox::languages
