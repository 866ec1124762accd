#include "features/overlay/unsafe_files.hpp"

#include <algorithm>

#include "base/sys/text.hpp"

namespace agentbox::overlay {
namespace {

/// Whether a path is one of git's hooks or settings, or could redirect git to others: a .git that is a file
/// or a link, a commondir, and the same in submodules.
bool is_git_setting(const std::string& path) {
    const auto lower = sys::lowercase(path);
    const auto parts = sys::split(lower, "/");
    const auto git = std::ranges::find(parts, ".git");
    if (git == parts.end()) return false;
    const auto kept = sys::split("refs logs objects", " ");
    if (git + 1 != parts.end() && std::ranges::count(kept, git[1]) > 0) return false;
    const auto settings = sys::split("hooks config config.worktree commondir", " ");
    return git + 1 == parts.end() ||
           std::find_first_of(git, parts.end(), settings.begin(), settings.end()) != parts.end();
}

}  // namespace

bool would_git_obey(const std::string& path, bool is_link) {
    return is_git_setting(path) ||
           (is_link && ("/" + sys::lowercase(path)).find("/.git/") != std::string::npos);
}

/// A ".." after a name counts, since that name may itself be a link.
bool may_lead_out(const std::string& path, const std::string& target) {
    auto parts = sys::split(target, "/");
    std::erase(parts, ".");
    const auto climbs = std::ranges::find_if(parts, [](auto part) { return part != ".."; }) - parts.begin();
    return target.starts_with('/') || target.find('\0') != std::string::npos ||
           std::ranges::count(parts, "..") > climbs || climbs > std::ranges::count(path, '/');
}

}  // namespace agentbox::overlay
