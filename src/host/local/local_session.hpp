#pragma once

#include "host/local/local_backend.hpp"

namespace agentbox::host {

/// See Backend::prepare_session.
PreparedSession prepare_local_session(const LocalBackend& backend, Job& job,
                                      const std::vector<std::string>& tools);

}  // namespace agentbox::host
