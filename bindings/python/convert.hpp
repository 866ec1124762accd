#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <agentbox/agentbox.hpp>

// What the parts of agentbox._native share.
namespace agentbox {

namespace py = pybind11;

/// The library keeps it, and copies and drops it without the GIL.
class Shared {
public:
    explicit Shared(py::handle function)
        : function_{new py::object{py::reinterpret_borrow<py::object>(function)}, [](py::object* held) {
                        const py::gil_scoped_acquire acquired;
                        delete held;
                    }} {}

    [[nodiscard]] const py::object& get() const { return *function_; }

private:
    std::shared_ptr<py::object> function_;
};

/// The path, key, content and size to rotate at.
using AuditLogFields = std::tuple<std::string, std::string, bool, std::string>;

AuditLog to_audit_log(const AuditLogFields& fields);
py::tuple to_tuple(Result result);
Job to_job(const py::dict& fields);
py::str text(std::string_view bytes);
py::tuple fields_of(const Violation& violation);
py::tuple fields_of(const Changes& changes);
void bind_sessions(py::module_& module);
void bind_audit(py::module_& module);
void bind_platform(py::module_& module);
void bind_preparation(py::module_& module);

template <class Action>
auto without_gil(Action action) {
    const py::gil_scoped_release released;
    return action();
}

/// Most calls start at once, and keep the GIL. One that may wait for a scan or the like does not.
template <class Action>
auto starting(bool may_wait, Action action) {
    return may_wait ? without_gil(action) : action();
}

template <class Caller>
Call start_job(Caller& caller, const py::dict& fields, bool may_wait) {
    Job job = to_job(fields);
    return starting(may_wait, [&] { return caller.start(std::move(job)); });
}

}  // namespace agentbox
