#include "levels/container/root.hpp"

#include <unistd.h>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "levels/container/survey.hpp"

namespace agentbox::levels {
namespace {

using Kind = protocol::RootEntry::Kind;

}  // namespace

std::vector<sys::Fd> open_root_sources(const std::vector<protocol::RootEntry>& entries, Identity& identity) {
    std::vector<sys::Fd> sources;
    for (const auto& entry : entries) {
        if (entry.kind != Kind::bind && entry.kind != Kind::device) continue;
        sys::Fd tree = sys::copy_tree(sys::open_path(entry.value, O_PATH).get());
        const auto status = sys::status_of(tree.get());
        if (entry.kind == Kind::bind && identity.separate_user() && !is_public(status.st_mode) &&
            !identity.lend(tree.get(), status.st_uid)) {
            throw HostError{
                sys::format("cells cannot read the runtime at {0}, and its file system has no idmapped "
                            "mounts.\n  Run: chmod -R o+rX {0}",
                            entry.value)};
        }
        sys::seal_tree(tree.get(), entry.kind == Kind::device ? sys::Devices::allow : sys::Devices::refuse);
        sources.push_back(std::move(tree));
    }
    return sources;
}

void enter_new_root(const std::vector<protocol::RootEntry>& entries, std::vector<sys::Fd> sources,
                    std::optional<unsigned> owner) {
    const std::string root = workbench;
    sys::mount_new("tmpfs", root, MS_NOSUID | MS_NODEV, "mode=755");
    // The kernel mounts a new /proc only while an unmasked one is in view, so this precedes the pivot.
    sys::make_folders(root + "/proc");
    sys::mount_proc(root + "/proc");
    sys::enter_root(sys::open_path(root, O_PATH).get());

    // From here on, no link can lead to the host's files.
    auto source = sources.begin();
    std::string last_folder;
    for (const auto& [kind, path, value] : entries) {
        auto folder = kind == Kind::folder ? path : sys::parent_of(path);
        if (folder != last_folder) sys::make_folders(last_folder = std::move(folder));
        if (kind == Kind::file) sys::create_file(path, value);
        if (kind == Kind::link) sys::check(::symlink(value.c_str(), path.c_str()), "make the link {}", path);
        if (kind == Kind::hide) {
            const sys::Fd cover = sys::copy_tree(sys::open_path(layout::empty_file, O_PATH).get());
            sys::seal_tree(cover.get());
            sys::attach_tree(cover.get(), path);
        }
        if (kind == Kind::bind || kind == Kind::device) {
            sys::make_mount_point_for(source->get(), path);
            sys::attach_tree((source++)->get(), path);
        }
    }
    // As on a host that is not root. Careful programs distrust all that is under a stranger's folder.
    if (owner) sys::check(::chown("/", *owner, *owner), "give the root to the cells' user");
    sys::make_read_only("/");
}

}  // namespace agentbox::levels
