#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <agentbox/agentbox.hpp>

// What the parts of agentbox._native share.
namespace agentbox {

namespace py = pybind11;

/// The path, key, content and size to rotate at.
using AuditLogFields = std::tuple<std::string, std::string, bool, std::string>;

AuditLog to_audit_log(const AuditLogFields& fields);
py::tuple to_tuple(Result result);
void bind_audit(py::module_& module);

}  // namespace agentbox
