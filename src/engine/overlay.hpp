#pragma once

#include <functional>

#include "engine/task.hpp"

namespace agentbox::engine {

/// For a single call with an overlay, before it starts. What it returns gives the result its `changes`.
std::function<void(Result&)> completion_for_overlay(const Task& task, const std::vector<std::string>& hide);

}  // namespace agentbox::engine
