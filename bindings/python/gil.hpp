#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <pybind11/pybind11.h>

// Before Python 3.14, a daemon thread that takes the GIL while the interpreter shuts down is ended by
// pthread_exit. Unwinding through C++ would abort the process, so these park the thread instead, as 3.14
// does.
namespace agentbox {

namespace py = pybind11;

template <class Action>
auto or_wait_for_exit(Action action) {
    try {
        return action();
    } catch (const abi::__forced_unwind&) {
        while (true) ::pause();
    }
}

class GilReleased {
public:
    GilReleased() = default;
    GilReleased(const GilReleased&) = delete;
    GilReleased& operator=(const GilReleased&) = delete;
    GilReleased(GilReleased&&) = delete;
    GilReleased& operator=(GilReleased&&) = delete;
    ~GilReleased() {
        or_wait_for_exit([this] { PyEval_RestoreThread(thread_); });
    }

private:
    PyThreadState* thread_ = PyEval_SaveThread();
};

class GilHeld {
public:
    GilHeld() = default;
    GilHeld(const GilHeld&) = delete;
    GilHeld& operator=(const GilHeld&) = delete;
    GilHeld(GilHeld&&) = delete;
    GilHeld& operator=(GilHeld&&) = delete;
    ~GilHeld() { PyGILState_Release(before_); }

private:
    PyGILState_STATE before_ = or_wait_for_exit(PyGILState_Ensure);
};

/// The caller must hold the GIL. The Python code may release and retake it as it runs.
template <class... Arguments>
py::object call_python(py::handle function, Arguments&&... arguments) {
    const py::tuple all = py::make_tuple(std::forward<Arguments>(arguments)...);
    PyObject* result = or_wait_for_exit([&] { return PyObject_Call(function.ptr(), all.ptr(), nullptr); });
    if (result == nullptr) throw py::error_already_set{};
    return py::reinterpret_steal<py::object>(result);
}

}  // namespace agentbox
