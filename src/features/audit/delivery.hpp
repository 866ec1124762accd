#pragma once

#include <string>
#include <string_view>

#include "base/protocol/alert_messages.hpp"
#include "features/audit/writer.hpp"

namespace agentbox::audit {

/// Records how an incident's delivery ended. An empty `error` means that it arrived. Returns false if the log
/// could not be written; the next call will report that.
bool try_record_delivery(const Writer& log, const protocol::Incident& incident, std::string_view to,
                         int tries, const std::string& error);

}  // namespace agentbox::audit
