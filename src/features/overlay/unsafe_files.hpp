#pragma once

#include <string>

// What a cell may not put in a folder of the host, because the user's own tools would then act on it. Paths
// are relative to that folder.
namespace agentbox::overlay {

inline constexpr const char* obeyed_by_git = "git would run or obey it on the host";
inline constexpr const char* leads_out = "it is a link that may lead out of the folder";

bool would_git_obey(const std::string& path, bool is_link);

/// Whether a link's target may be outside the folder.
bool may_lead_out(const std::string& path, const std::string& target);

}  // namespace agentbox::overlay
