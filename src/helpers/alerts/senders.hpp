#pragma once

#include "helpers/alerts/delivery_queue.hpp"

// Each throws PolicyError for a destination that could never work.
namespace agentbox::alerts {

DeliveryQueue::Send webhook_sender(const protocol::Destinations& destinations);
DeliveryQueue::Send syslog_sender(const std::string& socket);

}  // namespace agentbox::alerts
