#include "features/overlay/git_paths.hpp"

#include <algorithm>

#include "base/protocol/git_messages.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::overlay {
namespace {

std::size_t offset_of_git(std::string_view path) {
    return ("/" + sys::lowercase(path) + "/").find("/.git/");
}

bool has_an_empty_part(std::string_view path) {
    return path.empty() || path.starts_with('/') || path.ends_with('/') ||
           path.find("//") != std::string_view::npos;
}

}  // namespace

bool is_in_git(std::string_view path) {
    return offset_of_git(path) != std::string::npos;
}

std::string outermost_git_folder(std::string_view path) {
    return std::string{path.substr(0, offset_of_git(path) + std::string_view{".git"}.size())};
}

GitFileKind kind_of_git_file(const std::string& path) {
    static const auto scratch = sys::split(
        "COMMIT_EDITMSG TAG_EDITMSG NOTES_EDITMSG SQUASH_MSG MERGE_MSG MERGE_MODE MERGE_RR ORIG_HEAD "
        "FETCH_HEAD "
        "REBASE_HEAD AUTO_MERGE description gc.log gc.pid info/refs fsmonitor--daemon.ipc",
        " ");
    if (path.ends_with(".lock") || std::ranges::count(scratch, path) > 0 ||
        sys::is_within(path, "rr-cache") || (path.starts_with("hooks/") && path.ends_with(".sample")))
        return GitFileKind::scratch;
    if (path == "HEAD" || path == "index" || path == "packed-refs" || path.starts_with("sharedindex.") ||
        sys::is_within(path, "refs") || sys::is_within(path, "logs"))
        return GitFileKind::state;
    return sys::is_within(path, "objects") && !path.ends_with("alternates") ? GitFileKind::object
                                                                            : GitFileKind::other;
}

bool is_object_file(std::string_view path, std::size_t id_size) {
    constexpr std::string_view pack = "pack/pack-";
    if (!path.starts_with(pack)) {
        return path.find('/') == 2 && protocol::is_git_id(path.substr(0, 2), 1) &&
               protocol::is_git_id(path.substr(3), id_size - 1);
    }
    const auto id = path.substr(pack.size(), 2 * id_size);
    const auto ending = path.substr(pack.size() + id.size());
    return protocol::is_git_id(id, id_size) && (ending == ".pack" || ending == ".idx");
}

bool is_ref_name(std::string_view name) {
    const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
    const auto is_forbidden = [](unsigned char byte) {
        return byte <= ' ' ||
               std::string_view{"\x7F~^:?*[\\"}.find(static_cast<char>(byte)) != std::string::npos;
    };
    return name == "HEAD" || (name.starts_with("refs/") && !has_an_empty_part(name) && !has("/.") &&
                              !has("..") && !has("@{") && !has(".lock/") && !name.ends_with(".lock") &&
                              !name.ends_with('.') && std::ranges::none_of(name, is_forbidden));
}

bool is_work_tree_path(std::string_view path) {
    const auto is_dots = [](std::string_view part) { return part == "." || part == ".."; };
    return !has_an_empty_part(path) && !is_in_git(path) &&
           std::ranges::none_of(sys::split(path, "/"), is_dots);
}

}  // namespace agentbox::overlay
