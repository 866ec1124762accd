#pragma once

#include "tools/report/evidence.hpp"
#include "tools/report/html.hpp"

namespace agentbox::report {

/// Calls and incidents over time, as two bar charts on one axis.
Html chart(const std::map<Minute, Counts>& by_minute);

}  // namespace agentbox::report
