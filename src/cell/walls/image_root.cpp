#include "cell/walls/image_root.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {
namespace {

/// As in Docker, these are the cell's own, and in no layer. Root can edit them if the root is writable.
InputTree copy_of_setting(const protocol::CellPlan& plan, const std::string& folder, const char* path) {
    const auto copy = sys::join(folder, sys::name_of(path));
    sys::create_file(copy, sys::read_file(path));
    sys::Fd tree = sys::copy_tree(copy);
    if (!plan.has_writable_root()) sys::seal_tree(tree.get());
    return {path, std::move(tree)};
}

bool leads_to_folder(const std::string& path) {
    std::error_code missing;
    return std::filesystem::is_directory(path, missing);
}

void provide_folder(const protocol::CellPlan& plan, const std::string& path) {
    if (sys::try_status(path)) return;
    sys::make_folders(path);
    if (path.ends_with("/tmp")) {
        sys::check(::chmod(path.c_str(), 01777), "make {}", path);
    } else {
        give_to_usual_user(plan, path);
    }
}

std::vector<std::string> usual_places(const protocol::CellPlan& plan) {
    if (plan.image_root && plan.image_root->is_bare) return {};
    std::vector<std::string> places{"/tmp", "/var/tmp", layout::workspace};
    const auto home = plan.users ? plan.users->usual.home : "";
    const bool is_a_real_home = home == "/root" || sys::parent_of(home) == "/home";
    if (home == layout::home || (is_a_real_home && !plan.has_writable_root())) places.push_back(home);
    return places;
}

}  // namespace

void note_if_missing(std::string path, std::set<std::string>& made) {
    for (; !sys::try_status(path); path = sys::parent_of(path)) made.insert(path);
}

std::vector<std::string> writable_places_in_image(const protocol::CellPlan& plan) {
    auto places = plan.has_writable_root() ? std::vector<std::string>{"/"} : usual_places(plan);
    places.emplace_back(layout::shared_memory);
    return places;
}

void enter_image_root(const protocol::CellPlan& plan, Storage& storage, const CellResources& resources,
                      Mounts& mounts) try {
    LayeredFolder layers{"/", {}};
    layers.layers.push_back(sys::duplicate(resources.image.get()));
    // Set-id programs such as sudo lead only to the cell's own root.
    const unsigned long lifted = MS_NOEXEC | (plan.grants_root() ? MS_NOSUID : 0);
    auto root = storage.try_overlay(layers, storage.flags() & ~lifted, false);
    if (!root)
        throw HostError{
            sys::format("cannot lay a cell's root over the image: {}.\n  Set $AGENTBOX_CACHE to a folder "
                        "on ext4, XFS or Btrfs; in a container, mount a volume for it.",
                        sys::error_text(errno))};
    // Without these attributes, removing one of the image's folders would fail with EIO.
    if (plan.has_writable_root() &&
        ::fgetxattr(root->overlay.upper.get(), "user.overlay.opaque", nullptr, 0) < 0 && errno == EOPNOTSUPP)
        throw HostError{
            "filesystem.writable_root: its storage has no extended attributes, as memory has none before "
            "Linux 6.6.\n"
            R"(  Set filesystem.storage = "disk", with $AGENTBOX_CACHE on ext4, XFS or Btrfs.)"};
    // The snapshot's worker is given this, and other programs could take it from there.
    root->overlay.upper = sys::copy_tree(root->overlay.upper.get(), sys::Submounts::without);
    sys::seal_tree(root->overlay.upper.get());

    std::vector<InputTree> own;
    own.reserve(layout::own_files_in_image.size() + layout::own_mounts_in_image.size());
    const auto settings = storage.make_folder(0755);
    for (const char* path : layout::own_files_in_image) own.push_back(copy_of_setting(plan, settings, path));
    mounts.hosts = sys::open_path(sys::join(settings, "hosts"), O_WRONLY | O_APPEND);
    // An overlay's layers must be attached somewhere. The cell's /sys covers this.
    if (resources.late_folders == protocol::LateFolders::overlay)
        own.push_back({"/sys", storage.copy_for_later()});
    for (const char* path : layout::own_mounts_in_image)
        own.push_back({path, sys::copy_tree(path == std::string_view{"/sys"} ? layout::empty_folder : path)});
    if (plan.has_secret_files) own.push_back({layout::secret_files, sys::copy_tree(layout::empty_folder)});
    if (plan.storage == protocol::StorageKind::memory)
        own.push_back({layout::shared_memory, sys::copy_tree(storage.make_folder(01777))});

    sys::enter_root(
        sys::open_path(root->path, O_PATH).get());  // From here on, links lead only into the image.
    for (const auto& [at, tree] : own) {
        note_if_missing(at, mounts.made);
        sys::make_mount_point_for(tree.get(), at);
        sys::attach_tree(tree.get(), at);
    }
    if (plan.storage != protocol::StorageKind::memory) mount_shared_memory(plan, storage.flags());
    for (const auto& place : usual_places(plan)) {
        provide_folder(plan, place);
        if (plan.has_writable_root() || !leads_to_folder(place)) continue;
        const sys::Fd writable = sys::copy_tree(place);
        sys::restrict_tree(writable.get(), storage.flags());
        sys::attach_tree(writable.get(), sys::open_path(place, O_PATH).get());
    }
    if (plan.image_root) provide_folder(plan, plan.image_root->working_folder);
    mounts.root = std::move(root->overlay);
} catch (const std::system_error& error) {
    const int number = error.code().value();
    if (number != ENOTDIR && number != EEXIST && number != EINVAL && number != ELOOP && number != ENOENT)
        throw;
    throw PolicyError{sys::format(
        "filesystem.image: it has something else where a cell needs a folder or file: {}", error.what())};
}

}  // namespace agentbox::cell
