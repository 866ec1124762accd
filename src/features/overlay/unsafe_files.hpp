#pragma once

#include <set>
#include <string>

// What a cell may not put in a folder of the host, because the user's own tools would then act on it. Paths
// are relative to that folder.
namespace agentbox::overlay {

inline constexpr const char* obeyed_by_git = "git would run or obey it on the host";
inline constexpr const char* leads_out = "it is a link that may lead out of the folder";
inline constexpr const char* may_have_moved = "it may have been moved to a name that is left out";

/// Git takes a folder of any name for a repository if it has a HEAD. So this looks at what is beside the path
/// in the open folder `top`. `coming` are paths, in lower case, that are to be written together with it.
bool would_git_obey(int top, const std::string& path, bool is_link, const std::set<std::string>& coming = {});

/// Whether a link's target may be outside the folder.
bool may_lead_out(const std::string& path, const std::string& target);

}  // namespace agentbox::overlay
