#pragma once

#include <functional>

#include "host/planning/task.hpp"

namespace agentbox::host {

/// For a single call with an overlay, before it starts. What it returns gives the result its `changes`.
std::function<void(Result&)> completion_for_overlay(Task& task, const std::vector<std::string>& hide);

/// Gives a result its changes, and makes its files agree with them.
void set_changes(Result& result, Changes changes);

}  // namespace agentbox::host
