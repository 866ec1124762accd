#pragma once

#include <agentbox/sandbox.hpp>

namespace agentbox::cli {

/// Shows flagged code and its findings on the terminal, and waits for a yes. With no terminal it is a no.
bool ask_on_terminal(const Job& job, const ScanReport& report);

}  // namespace agentbox::cli
