#pragma once

#include <string>
#include <string_view>

#include "base/protocol/alert_messages.hpp"
#include "features/audit/writer.hpp"

namespace agentbox::audit {

/// Records how an incident's delivery ended; with no error, that it arrived. False if the log refused, which
/// the next call finds out for itself.
bool try_record_delivery(const Writer& log, const protocol::Incident& incident, std::string_view to,
                         int tries, const std::string& error);

}  // namespace agentbox::audit
