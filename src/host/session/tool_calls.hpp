#pragma once

#include <map>
#include <string>

#include <agentbox/session.hpp>

#include "host/scheduler/recorder.hpp"

namespace agentbox::host {

using Tools = std::map<std::string, Tool>;

/// Returns its argument. Throws PolicyError unless each tool can be a function in Python.
Tools checked_tools(const Tools& tools);

/// Runs the tool that an interpreter asks for, and returns the frame that answers it. The call is put on
/// record first.
std::string answer_tool_call(const Tools& tools, std::string_view call, const Recorder* recorder,
                             const AuditRecordBuilder* records);

}  // namespace agentbox::host
