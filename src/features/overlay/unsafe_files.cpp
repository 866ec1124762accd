#include "features/overlay/unsafe_files.hpp"

#include <algorithm>
#include <array>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::array<std::string_view, 4> git_settings{"hooks", "config", "config.worktree", "commondir"};

/// Whether a path is one of git's hooks or settings, or could redirect git to others: a .git that is a file
/// or a link, a commondir, and the same in submodules.
bool is_git_setting(const std::string& path) {
    const auto lower = sys::lowercase(path);
    const auto parts = sys::split(lower, "/");
    const auto git = std::ranges::find(parts, ".git");
    if (git == parts.end()) return false;
    const auto kept = sys::split("refs logs objects", " ");
    if (git + 1 != parts.end() && std::ranges::count(kept, git[1]) > 0) return false;
    return git + 1 == parts.end() ||
           std::find_first_of(git, parts.end(), git_settings.begin(), git_settings.end()) != parts.end();
}

/// Whether a path is a setting of a bare repository, or is a new HEAD that would make one of its folder.
bool is_bare_git_setting(int top, const std::string& path, const std::set<std::string>& coming) {
    std::string folder;
    const auto has = [&](std::string_view name) {
        return static_cast<bool>(sys::try_open_beneath(top, sys::join(folder, name), O_PATH | O_NOFOLLOW));
    };
    for (const auto part : sys::split(path, "/")) {
        const auto name = sys::lowercase(part);
        if (name == ".git") return false;  // There, a branch may be named "config".
        const bool is_setting = std::ranges::count(git_settings, name) > 0;
        if (is_setting && (has("HEAD") || coming.contains(sys::lowercase(sys::join(folder, "HEAD")))))
            return true;
        if (name == "head" && sys::join(folder, part) == path)
            return !has("HEAD") && std::ranges::any_of(git_settings, has);
        folder = sys::join(folder, part);
    }
    return false;
}

}  // namespace

bool would_git_obey(int top, const std::string& path, bool is_link, const std::set<std::string>& coming) {
    return is_git_setting(path) || is_bare_git_setting(top, path, coming) ||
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
