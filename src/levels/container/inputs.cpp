#include "levels/container/inputs.hpp"

#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"

namespace agentbox::levels {
namespace {

constexpr std::uint64_t least_charge = 1024;  // An empty file takes memory too.

/// Copies the open file or folder `from` to the new path `to`, readable by every user. Only folders, regular
/// files and links are copied. Throws PolicyError past `room` bytes.
///
/// `from` was opened with O_PATH, so no device or pipe was touched, and its kind cannot change.
void copy_for_everyone(int from, const std::string& to, std::uint64_t& room) {
    const auto status = sys::status_of(from);
    const std::uint64_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
    if (std::max(size, least_charge) > room) {
        throw PolicyError{
            "only its owner may read it, its file system has no idmapped mounts, and it is larger than "
            "limits.disk, so it cannot be copied. Make it readable with chmod -R o+rX, or raise limits.disk"};
    }
    room -= std::max(size, least_charge);

    const auto reopened = [&] { return sys::open_path(sys::format("/proc/self/fd/{}", from), O_RDONLY); };
    if (S_ISDIR(status.st_mode)) {
        sys::make_folders(to);
        for (const auto& name : sys::list_folder(reopened().get())) {
            const auto child = sys::try_open_beneath(from, name, O_PATH | O_NOFOLLOW);
            if (child) copy_for_everyone(child.get(), sys::join(to, name), room);
        }
    } else if (S_ISLNK(status.st_mode)) {
        std::array<char, PATH_MAX + 1> target{};
        sys::check(::readlinkat(from, "", target.data(), PATH_MAX), "read a link");
        sys::check(::symlink(target.data(), to.c_str()), "copy a link");
    } else if (S_ISREG(status.st_mode)) {
        const auto source = reopened();
        const auto file =
            sys::open_path(to, O_WRONLY | O_CREAT | O_EXCL, (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644);
        for (auto left = size; left > 0;) {
            const auto count = sys::check(::sendfile(file.get(), source.get(), nullptr, left), "copy a file");
            left = count == 0 ? 0 : left - count;
        }
        const std::array times{status.st_atim, status.st_mtim};
        ::futimens(file.get(), times.data());
    }
}

constexpr unsigned most_places = 1000;

/// A fresh tmpfs on which one input is assembled. All that is mounted on it is detached with it.
class StagingMount {
public:
    StagingMount() { sys::mount_new("tmpfs", staging_mount_point, MS_NOSUID | MS_NODEV, "mode=755,size=0"); }
    ~StagingMount() { ::umount2(staging_mount_point, MNT_DETACH); }
    AGENTBOX_IMMOVABLE(StagingMount);
};

/// Mounts that a user namespace inherits cannot be taken apart.
sys::Fd without_submounts_if_allowed(int source) {
    try {
        return sys::copy_tree(source, sys::Submounts::without);
    } catch (const std::system_error&) {
        return sys::copy_tree(source, sys::Submounts::with);
    }
}

}  // namespace

template <class Open>
auto Inputs::with_staging_mount(const std::string& path, sys::Submounts submounts, Open open) {
    const StagingMount staging;
    places_ = 0;
    try {
        host_mounts_.require_same_at(path, submounts);
        // The host resolved the path, so a link here was put in since.
        const auto source = sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + path, O_PATH);
        sys::check(source.get(), "open it");
        hidden_ = find_hidden(source.get(), hiding_);
        for (auto& name : hidden_) {
            if (name.empty()) throw PolicyError{"it cannot be listed, so nothing in it can be hidden"};
            name = sys::join(path, name);
        }
        const auto covers = [&](const std::string& hidden) { return sys::is_within(always_hidden_, hidden); };
        if (covers(path) && sys::try_status(always_hidden_) && std::ranges::none_of(hidden_, covers))
            hidden_.push_back(always_hidden_);
        return open(source.get());
    } catch (const std::runtime_error& error) {
        throw PolicyError{sys::format("cannot show {} in a cell: {}", path, error.what())};
    }
}

sys::Fd Inputs::open(const std::string& path) {
    return with_staging_mount(path, sys::Submounts::with, [&](int source) {
        sys::Fd tree = tree_for(source, path);
        sys::seal_tree(tree.get());
        return tree;
    });
}

std::vector<sys::Fd> Inputs::open_layers(const std::string& path) {
    return with_staging_mount(path, sys::Submounts::without, [&](int source) {
        std::vector<sys::Fd> layers;
        if (!hidden_.empty()) layers.push_back(sys::copy_tree(mask_for(source, path)));
        sys::Fd& own = layers.emplace_back(without_submounts_if_allowed(source));
        const auto status = sys::status_of(source);
        if (const auto user = identity_.usual_user();
            user && !identity_.try_idmap(own.get(), status.st_uid, status.st_gid)) {
            const auto copy = copy_of(source, path);
            for (const auto& entry : std::filesystem::recursive_directory_iterator{copy})
                sys::check(::lchown(entry.path().c_str(), *user, *user), "give its copy to the cell");
            own = sys::copy_tree(copy);
        }
        for (const auto& layer : layers) sys::seal_tree(layer.get());
        return layers;
    });
}

std::vector<std::string> Inputs::hidden_in(const std::string& path) const {
    std::vector<std::string> inside;
    for (const auto& each : hidden_) {
        if (each != path && sys::is_within(each, path))
            inside.push_back(each.substr(sys::join(path, "").size()));
    }
    return inside;
}

std::string Inputs::mask_for(int source, const std::string& path) {
    auto place = new_place();
    make_mask(place, source, hidden_in(path), identity_.usual_user());
    return place;
}

sys::Fd Inputs::tree_for(int source, const std::string& path) {
    const auto status = sys::status_of(source);
    if (S_ISDIR(status.st_mode)) return folder_tree(source, path);
    if (!S_ISREG(status.st_mode)) throw PolicyError{"it is not a regular file or a folder"};
    sys::Fd tree = sys::copy_tree(source);
    return make_readable(tree.get(), is_public(status.st_mode)) ? std::move(tree)
                                                                : sys::copy_tree(copy_of(source, path));
}

sys::Fd Inputs::folder_tree(int source, const std::string& path) {
    // Without root, everything is as readable as it is to the caller.
    const bool is_root = identity_.separate_user().has_value();
    // A copy of the folder keeps only the mounts that the user namespace began with, so later ones are
    // attached separately.
    const bool needs_parts = is_root || host_mounts_.may_have_later_mount_in(path);
    FolderScan scan = needs_parts ? scan_folder(source, is_root) : FolderScan{};
    sys::Fd tree = without_submounts_if_allowed(source);
    if (!make_readable(tree.get(), scan.all_public)) return sys::copy_tree(copy_of(source, path));

    const auto lower = new_place();
    sys::make_folders(lower);
    sys::attach_tree(tree.get(), lower);
    std::vector<std::pair<std::string, sys::Fd>> parts;
    const bool hides = !hidden_in(path).empty();
    sys::Fd base = try_overlay(hides ? mask_for(source, path) : "", lower);
    if (!base) {
        if (hides) throw PolicyError{"filesystem.hide needs an overlay, which cannot be made there"};
        base = sys::copy_tree(lower);
        if (!needs_parts) scan = scan_folder(source, is_root);
        const auto cover = new_place();
        sys::create_file(cover, "", 0);
        for (const auto& name : scan.sockets_and_pipes) parts.emplace_back(name, sys::copy_tree(cover));
    }
    for (const auto& name : scan.parts) {
        const auto part_path = sys::join(path, name);
        if (std::ranges::any_of(hidden_, [&](const auto& each) { return sys::is_within(part_path, each); }))
            continue;
        if (layout::is_kernel_interface(part_path)) {
            const auto cover = new_place();
            sys::make_folders(cover);
            parts.emplace_back(name, sys::copy_tree(cover));
        } else if (const auto part = sys::try_open_beneath(source, name, O_PATH)) {
            parts.emplace_back(name, tree_for(part.get(), part_path));
        }
    }
    return assemble(std::move(base), parts);
}

/// The owner is mapped even where all is public: git trusts only a repository that is its user's own.
bool Inputs::make_readable(int tree, bool all_public) {
    return !identity_.separate_user() || identity_.try_idmap(tree, sys::status_of(tree).st_uid) || all_public;
}

std::string Inputs::copy_of(int source, const std::string& path) {
    auto place = new_place();
    auto room = most_copied_;
    copy_for_everyone(source, place, room);
    for (const auto& name : hidden_in(path)) std::filesystem::remove_all(sys::join(place, name));
    return place;
}

sys::Fd Inputs::try_overlay(const std::string& mask, const std::string& lower) {
    const auto empty = new_place();  // With no upper layer, an overlay needs two lower ones.
    const auto place = new_place();
    sys::make_folders(empty);
    sys::make_folders(place);
    const auto options = mask.empty() ? sys::format("lowerdir={}:{}", lower, empty)
                                      : sys::format("lowerdir={}:{}", mask, lower);
    const unsigned long flags = MS_RDONLY | (sys::mount_flags(lower) & MS_NOEXEC);
    if (::mount("input", place.c_str(), "overlay", flags, options.c_str()) == 0) return sys::copy_tree(place);
    fail_on_shortage("make an overlay");
    return {};
}

sys::Fd Inputs::assemble(sys::Fd base, const std::vector<std::pair<std::string, sys::Fd>>& parts) {
    if (parts.empty()) return base;
    const auto place = new_place();
    sys::make_folders(place);
    sys::attach_tree(base.get(), place);
    for (const auto& [name, tree] : parts) {
        const auto at = sys::try_open_beneath(base.get(), name, O_PATH);
        if (at || errno != ENOENT) sys::attach_tree(tree.get(), sys::check(at.get(), "open {}", name));
    }
    return sys::copy_tree(place);
}

std::string Inputs::new_place() {
    if (++places_ > most_places) {
        throw PolicyError{"too much in it is a mount, or private to another owner than its folder's"};
    }
    return sys::format("{}/{}", staging_mount_point, places_);
}

}  // namespace agentbox::levels
