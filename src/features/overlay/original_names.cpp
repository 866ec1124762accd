#include "features/overlay/original_names.hpp"

#include <dirent.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::size_t most_original_names = 100'000;

}  // namespace

bool is_git_object(const std::string& path) {
    return ("/" + path + "/").find("/.git/objects/") != std::string::npos;
}

std::string path_in(const std::string& folder, const std::string& name) {
    return folder == "." ? name : sys::join(folder, name);
}

OriginalNames::OriginalNames(int top, const protocol::HidePatterns& hiding) {
    std::size_t room = most_original_names;
    for (std::deque<std::string> waiting{"."}; !waiting.empty(); waiting.pop_front()) {
        const std::string& path = waiting.front();
        auto folder = try_list(top, path, room);
        if (!folder && errno == E2BIG) return;
        if (!folder) continue;
        room -= folder->names.size();
        for (const auto& [name, kind] : folder->names) {
            if (name == ".git" && path != ".") repositories_.push_back(path);
            if (kind != NameKind::folder) continue;
            if (auto inner = path_in(path, name); !is_git_object(inner) && !hiding.covers(inner))
                waiting.push_back(std::move(inner));
        }
        folders_.emplace(path, std::move(*folder));
    }
}

/// Sets errno if it fails, to E2BIG if there are more than `most` names.
std::optional<OriginalNames::Folder> OriginalNames::try_list(int top, const std::string& path,
                                                             std::size_t most) {
    sys::Fd opened = sys::try_open_beneath(top, path, O_RDONLY | O_DIRECTORY, false);
    const std::unique_ptr<DIR, int (*)(DIR*)> entries{opened ? ::fdopendir(opened.get()) : nullptr,
                                                      ::closedir};
    if (!entries) return std::nullopt;
    const int fd = opened.release();
    Folder folder{sys::status_of(fd).st_ino};
    while (folder.names.size() <= most) {
        errno = 0;
        const dirent* entry = ::readdir(entries.get());  // NOLINT(concurrency-mt-unsafe): its own stream.
        if (entry == nullptr && errno != 0) return std::nullopt;
        if (entry == nullptr) {
            std::ranges::sort(folder.names);
            return folder;
        }
        std::string name{static_cast<const char*>(entry->d_name)};
        if (name == "." || name == "..") continue;
        const auto status = entry->d_type == DT_UNKNOWN ? sys::try_status(name, fd) : std::nullopt;
        const bool is_folder = status ? S_ISDIR(status->st_mode) : entry->d_type == DT_DIR;
        folder.names.emplace_back(std::move(name), is_folder ? NameKind::folder : NameKind::file);
    }
    errno = E2BIG;
    return std::nullopt;
}

NameKind OriginalNames::kind_of(const std::string& path) const {
    if (path == ".") return NameKind::folder;
    const auto parent = sys::parent_of(path);
    const auto folder = folders_.find(parent);
    if (folder == folders_.end()) {
        const auto above = kind_of(parent);
        return above == NameKind::folder || above == NameKind::unknown ? NameKind::unknown : NameKind::absent;
    }
    const auto& names = folder->second.names;
    const auto name = sys::name_of(path);
    const auto found = std::ranges::lower_bound(names, std::pair{name, NameKind::absent});
    return found != names.end() && found->first == name ? found->second : NameKind::absent;
}

std::optional<ino_t> OriginalNames::inode_of(const std::string& folder) const {
    const auto found = folders_.find(folder);
    return found == folders_.end() ? std::nullopt : std::optional{found->second.inode};
}

bool OriginalNames::has_any(const protocol::HidePatterns& hiding) const {
    return std::ranges::any_of(folders_, [&](const auto& folder) {
        return std::ranges::any_of(folder.second.names, [&](const auto& name) {
            return hiding.covers(path_in(folder.first, name.first));
        });
    });
}

}  // namespace agentbox::overlay
