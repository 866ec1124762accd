#pragma once

#include "cell/worker.hpp"
#include "languages/python/api.hpp"

namespace agentbox::languages {

/// Gives template.py the functions that it cannot write itself, as attributes of `hooks`.
void add_helpers(PyObject* hooks);

/// However this process comes to exit, the worker announces it once nothing else is left to do.
void announce_exit_to(const cell::Worker& worker);

}  // namespace agentbox::languages
