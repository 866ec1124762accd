// The native half of the Python template. template.py loads it, and has the hooks that it calls.

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "cell/template.hpp"
#include "languages/python/api.hpp"
#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/text.hpp"

namespace agentbox::languages {
namespace {

constexpr int interrupted = -1;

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

/// Runs main.py and ends as Modules/main.c does.
[[noreturn]] void run_script(PyObject* hooks, FILE* script) {
    PyObject* globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    const bool raised = PyRun_FileExFlags(script, layout::python_script, py_file_input, globals, globals, 1,
                                          nullptr) == nullptr;
    const bool exits = raised && PyErr_ExceptionMatches(PyExc_SystemExit) != 0;
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    const int status = type == PyExc_KeyboardInterrupt ? interrupted : static_cast<int>(raised);

    // A hook that the program has broken only costs it the early exit.
    if (PyObject_CallMethod(hooks, "flush", nullptr) == nullptr) PyErr_Clear();
    if (exits && PyObject_CallMethod(hooks, "raised_exit", "(O)", value) == nullptr) PyErr_Clear();
    PyErr_Restore(type, value, traceback);
    if (raised) PyErr_Print();  // For SystemExit, it does not return.
    if (PyObject_CallMethod(hooks, "ended", "(i)", status) == nullptr) PyErr_Clear();

    if (status != interrupted) Py_Exit(status);
    Py_FinalizeEx();
    if (std::signal(SIGINT, SIG_DFL) != SIG_ERR) ::kill(::getpid(), SIGINT);
    ::_exit(128 + SIGINT);
}

void run_call(PyObject* hooks, cell::Worker& worker) {
    PyOS_AfterFork_Child();
    checked(PyObject_CallMethod(hooks, "reseed", nullptr));
    const auto start = worker.await_start();
    for (const auto& variable : start.environment) {
        checked(PyObject_CallMethod(hooks, "set_variable", "(y)", variable.c_str()));
    }
    FILE* script = std::fopen(layout::python_script, "rbe");
    sys::check(script == nullptr ? -1 : 0, "open {}", layout::python_script);
    worker.detach();
    run_script(hooks, script);
}

[[noreturn]] void serve(PyObject* hooks) {
    cell::ChannelFromTemplate spawner{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::live_and_exit(spawner, [&] {
        Py_LeaveRecursiveCall();  // The call that brought us here would count against the program's depth.
        if (const auto fault = text_from(hooks, "prepare"); !fault.empty()) throw PolicyError{fault};
        const protocol::TemplateReady ready{lines_from(hooks, "modules"), lines_from(hooks, "variables")};
        PyOS_BeforeFork();  // Once: this process runs no more Python.
        cell::serve_cells(spawner, ready, [hooks](cell::Worker& worker) { run_call(hooks, worker); });
    });
}

}  // namespace
}  // namespace agentbox::languages

extern "C" {

AGENTBOX_API void agentbox_serve(PyObject* hooks, PyObject* /*type*/, PyObject* /*value*/,
                                 PyObject* /*traceback*/) {
    agentbox::languages::serve(hooks);
}

/// Whether a descriptor from `first` on is open. The kernel hands out the lowest free one, so a few tell.
AGENTBOX_API int agentbox_has_other_descriptors(int first) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    std::vector<pollfd> descriptors;
    for (int fd = first; static_cast<rlim_t>(fd) < std::min<rlim_t>(limit.rlim_cur, 256); ++fd)
        descriptors.push_back({fd, 0, 0});
    ::poll(descriptors.data(), descriptors.size(), 0);
    return static_cast<int>(
        std::ranges::any_of(descriptors, [](const pollfd& each) { return each.revents != POLLNVAL; }));
}

/// Runs the exit handlers of C libraries, and flushes their files.
AGENTBOX_API void agentbox_exit(int status) {
    std::exit(status);  // NOLINT(concurrency-mt-unsafe)
}
}
