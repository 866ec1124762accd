#include "helpers/python_template/helpers.hpp"

#include <link.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace agentbox::languages {
namespace {

const cell::Worker* running_call = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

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

/// The kernel hands out the lowest free descriptor, so a few tell.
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

}  // namespace

void add_helpers(PyObject* hooks) {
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

void announce_exit_to(const cell::Worker& worker) {
    running_call = &worker;
}

}  // namespace agentbox::languages
