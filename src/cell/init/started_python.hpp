#pragma once

#include "cell/init/program.hpp"
#include "cell/observe/observer.hpp"

// The warm path in an image. The image's interpreter may be hostile, so no init is a fork of it. A spare's
// worker starts it within all the walls, with the template's script, and it then waits for its one call.
namespace agentbox::cell {

/// Writes the script, and returns what the worker is to do. The arguments must outlive that.
WorkerMain exec_of_python(const protocol::CellPlan& plan, const protocol::PythonPlan& python);

/// Answers the interpreter's system calls until it is ready, and removes the script. Throws if it fails.
void await_started_python(const protocol::CellPlan& plan, Program& program, Observer& observer);

}  // namespace agentbox::cell
