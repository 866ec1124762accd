#pragma once

#include "base/protocol/spawner_messages.hpp"
#include "cell/link/worker_link.hpp"
#include "helpers/python_template/python_api.hpp"

// The native half of warm Python. template.py has the `hooks`, and loads one of the two modules in `entries`,
// which call these in order.
namespace agentbox::languages {

/// Imports what is to be preloaded. Throws PolicyError if a module is unfit.
void prepare_interpreter(PyObject* hooks);

// Only for a template.
protocol::TemplateReady prepare_to_fork(PyObject* hooks);
void resume_after_fork(PyObject* hooks);

/// Waits for the worker's call, runs it, and exits.
[[noreturn]] void run_call(PyObject* hooks, cell::WorkerLink& worker);

}  // namespace agentbox::languages
