#pragma once

#include <string>
#include <string_view>

#include "base/protocol/cell_messages.hpp"

// The texts in Result::files_omitted for what a cell left out.
namespace agentbox::overlay {

/// Throws ProtocolError for a reason that it does not know.
std::string omission_reason(protocol::Omitted::Reason reason);

/// Whether what was left out for this reason cannot be a folder.
bool rules_out_a_folder(std::string_view reason);

}  // namespace agentbox::overlay
