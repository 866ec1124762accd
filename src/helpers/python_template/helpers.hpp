#pragma once

#include "cell/init/worker.hpp"
#include "helpers/python_template/api.hpp"

namespace agentbox::languages {

/// Gives template.py the functions that it cannot write itself, as attributes of `hooks`.
void add_helpers(PyObject* hooks);

/// However this process comes to exit, the worker announces it once nothing else is left to do.
void announce_exit_to(const cell::Worker& worker);

}  // namespace agentbox::languages
