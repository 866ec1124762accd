#pragma once

#include <string>

#include "base/protocol/cell_messages.hpp"

// The Python that a session's interpreter runs. It is sent, since a cell's root may be any image.
namespace agentbox::host {

/// The text of a file in helpers/python_template.
std::string python_helper(const std::string& name);

/// Turns the command for a Python script into that of a session's interpreter. The interpreter reads its
/// source from init, so that the source is in no file or command line.
void start_as_interpreter(protocol::Start& start);

}  // namespace agentbox::host
