#pragma once

#include "courier/outbox.hpp"

// Each throws PolicyError for a destination that could never work.
namespace agentbox::courier {

Outbox::Send webhook_sender(const protocol::Destinations& destinations);
Outbox::Send syslog_sender(const std::string& socket);

}  // namespace agentbox::courier
