#pragma once

#include "helpers/alerts/delivery_queue.hpp"

// Each throws PolicyError for a destination that could never work.
namespace agentbox::alerts {

Outbox::Send webhook_sender(const protocol::Destinations& destinations);
Outbox::Send syslog_sender(const std::string& socket);

}  // namespace agentbox::alerts
