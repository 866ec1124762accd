#include "levels/root/root_plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

using Kind = protocol::RootEntry::Kind;

constexpr int most_links = 40;                    // As the kernel allows.
constexpr off_t largest_copied_file = 256 << 10;  // Each mount is copied for every cell; a file is not.

void push_parts(std::vector<std::string>& pending, std::string_view path) {
    const auto parts = sys::split(path, "/");
    pending.insert(pending.end(), parts.rbegin(), parts.rend());
}

}  // namespace

void RootPlan::add_folder(const std::string& path) {
    entries_.try_emplace(path, protocol::RootEntry{Kind::folder, path, {}});
}

void RootPlan::add_file(const std::string& path, std::string content) {
    entries_[path] = {Kind::file, path, std::move(content)};
}

void RootPlan::add_link(const std::string& path, std::string target) {
    entries_[path] = {Kind::link, path, std::move(target)};
}

void RootPlan::add_bind(const std::string& path, std::string host_path) {
    entries_[path] = {Kind::bind, path, std::move(host_path)};
}

void RootPlan::add_device(const std::string& path) {
    if (sys::try_status(path)) entries_[path] = {Kind::device, path, path};
}

void RootPlan::expose(const std::string& path) {
    if (::access(path.c_str(), F_OK) != 0) return;
    std::vector<std::pair<std::string, std::string>> links;
    std::vector<std::string> pending;
    push_parts(pending, path);
    std::string reached = "/";
    struct stat status{};
    while (!pending.empty()) {
        const auto part = std::move(pending.back());
        pending.pop_back();
        if (part == ".") continue;
        const auto next = part == ".." ? sys::parent_of(reached) : sys::join(reached, part);
        if (pending.empty() || !real_folders_.contains(next)) {
            if (::lstat(next.c_str(), &status) != 0 || links.size() > most_links) return;
        } else {
            status.st_mode = S_IFDIR;
        }
        if (S_ISDIR(status.st_mode)) real_folders_.insert(next);
        if (!S_ISLNK(status.st_mode)) {
            reached = next;
            continue;
        }
        std::error_code error;
        const std::string& target =
            links.emplace_back(next, std::filesystem::read_symlink(next, error)).second;
        if (error) return;
        if (target.starts_with('/')) reached = "/";
        push_parts(pending, target);
    }
    const auto covers = [&](const char* place) { return sys::is_within(place, reached); };
    if (std::ranges::any_of(layout::scratch, covers) || layout::is_kernel_interface(reached)) return;
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) return;

    for (auto& [at, target] : links) add_link(at, std::move(target));
    if (is_under_bind(reached)) return;
    exposed_.insert(reached);
    add_from_host(reached, reached, status);
}

bool RootPlan::is_small_data(const struct stat& status) {
    return S_ISREG(status.st_mode) && (status.st_mode & S_IXUSR) == 0 &&
           status.st_size <= largest_copied_file;
}

void RootPlan::add_from_host(const std::string& path, const std::string& host_path,
                             const struct stat& status) {
    if (!is_small_data(status)) return add_bind(path, host_path);
    if (auto content = sys::try_read_file(host_path)) add_file(path, std::move(*content));
}

void RootPlan::hide(const std::string& path) {
    if (::access(path.c_str(), F_OK) != 0) return;
    std::error_code error;
    const auto real = std::filesystem::canonical(path, error);
    if (!error && std::filesystem::is_regular_file(real, error) &&
        std::ranges::count(hidden_, real.native()) == 0) {
        hidden_.push_back(real);
    }
}

bool RootPlan::is_under_bind(const std::string& path) const {
    for (auto above = sys::parent_of(path); above != "/"; above = sys::parent_of(above)) {
        const auto entry = entries_.find(above);
        if (entry != entries_.end() && entry->second.kind == Kind::bind) return true;
    }
    return false;
}

std::vector<protocol::RootEntry> RootPlan::entries() const {
    std::vector<protocol::RootEntry> ordered;
    for (const auto& [path, entry] : entries_) {
        if (!is_under_bind(path)) ordered.push_back(entry);
    }
    for (const auto& path : hidden_) {
        if (is_under_bind(path)) ordered.push_back({Kind::hide, path, {}});
    }
    return ordered;
}

protocol::ProcessPlan RootPlan::host_paths() const {
    return {.readable = {exposed_.begin(), exposed_.end()}, .unreadable = hidden_};
}

}  // namespace agentbox::levels
