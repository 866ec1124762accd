#pragma once

#include <functional>

#include "base/protocol/git_messages.hpp"

namespace agentbox::git {

/// Does the job, and reports each unusable object, new commit and recorded file.
void check_objects(const protocol::CheckObjects& job,
                   const std::function<void(const protocol::FromGitHelper&)>& report);

}  // namespace agentbox::git
