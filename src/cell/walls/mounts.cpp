#include "cell/walls/mounts.hpp"

#include <unistd.h>

#include <filesystem>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {
namespace {

/// A file, folder or link that is saved before a mount covers it, and restored on top afterwards.
class SavedEntry {
public:
    explicit SavedEntry(std::string path) : path_{std::move(path)} {
        const sys::Fd original = sys::open_path(path_, O_PATH | O_NOFOLLOW);
        if (S_ISLNK(sys::status_of(original.get()).st_mode)) {
            link_target_ = std::filesystem::read_symlink(path_);
        } else {
            tree_ = sys::copy_tree(original.get());
        }
    }

    void restore() const {
        if (tree_) {
            sys::make_mount_point_for(tree_.get(), path_);
            sys::attach_tree(tree_.get(), path_);
        } else {
            sys::check(::symlink(link_target_.c_str(), path_.c_str()), "make the link {}", path_);
        }
    }

private:
    std::string path_;
    std::string link_target_;
    sys::Fd tree_;
};

/// Replaces a read-only folder with a writable one that has the same entries.
void reopen_for_writing(const std::string& folder) {
    std::vector<SavedEntry> entries;
    for (const auto& name : sys::list_folder(folder)) entries.emplace_back(sys::join(folder, name));
    if (folder == "/") {
        // A mount on top of the root would not be seen, so the root itself is exchanged.
        sys::mount_new("tmpfs", layout::empty_folder, MS_NOSUID | MS_NODEV, "mode=755");
        sys::enter_root(sys::open_path(layout::empty_folder, O_PATH).get());
    } else {
        sys::mount_new("tmpfs", folder, MS_NOSUID | MS_NODEV, "mode=755");
    }
    for (const auto& entry : entries) entry.restore();
}

std::string nearest_existing(std::string path) {
    while (!sys::try_status(path)) path = sys::parent_of(path);
    return path;
}

/// The overlay's layers are in the top folder of the tmpfs, which the workspace then covers.
sys::Fd mount_overlay(const std::string& at, unsigned long flags, const std::vector<sys::Fd>& layers) {
    const auto part = [](const std::string& name) {
        auto folder = sys::join(layout::workspace, name);
        sys::make_folders(folder);
        return folder;
    };
    std::string lower;
    for (const auto& layer : layers) {
        const auto place = part(sys::format("layer-{}", layer.get()));
        sys::attach_tree(layer.get(), place);
        lower += (lower.empty() ? "" : ":") + place;
    }
    const auto options =
        sys::format("lowerdir={},upperdir={},workdir={},userxattr", lower, part("upper"), part("work"));
    if (::mount("workspace", at.c_str(), "overlay", flags, options.c_str()) != 0) {
        throw PolicyError{sys::format(
            "overlay: the kernel cannot lay one over that folder: {}. It may have mounts inside it, or be on "
            "a file system that cannot be a layer; show it with read instead",
            sys::error_text(errno))};
    }
    return sys::open_path(part("upper"), O_RDONLY | O_DIRECTORY);
}

}  // namespace

sys::Fd mount_scratch(const protocol::CellPlan& plan, bool executable, const std::vector<sys::Fd>& layers) {
    const std::vector<SavedEntry> under_scratch(plan.under_scratch.begin(), plan.under_scratch.end());
    // Access times tell a session which files may have been mapped, and so changed without a trace.
    const unsigned long flags = MS_NOSUID | MS_NODEV | MS_STRICTATIME | (executable ? 0 : MS_NOEXEC);
    sys::mount_new("tmpfs", layout::workspace, flags, plan.scratch_options);
    sys::Fd upper;
    int number = 0;
    for (const char* place : layout::scratch) {
        const auto folder = sys::format("{}/{}", layout::workspace, number++);
        const bool shared =
            std::string_view{place} != layout::home && std::string_view{place} != layout::workspace;
        sys::check(::mkdir(folder.c_str(), 0755), "make {}", place);
        if (shared) sys::check(::chmod(folder.c_str(), 01777), "make {}", place);
        if (std::string_view{place} == layout::workspace && !layers.empty())
            upper = mount_overlay(folder, flags, layers);
        sys::bind(folder, place);
    }
    for (const auto& entry : under_scratch) entry.restore();
    return upper;
}

void mount_terminals() {
    sys::mount_new("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600,max=32");
}

sys::Fd mount_proc() {
    sys::mount_proc("/proc", MS_RDONLY);
    return sys::open_path("/proc", O_RDONLY | O_DIRECTORY);
}

void mask_proc(const protocol::CellPlan& plan, bool visible) {
    const std::vector<protocol::Bind> everything{{layout::empty_folder, "/proc"}};
    for (const auto& mask : visible ? plan.proc_masks : everything) sys::bind(mask.from, mask.at);
}

void mount_inputs(const std::vector<InputTree>& inputs) {
    std::vector<std::string> reopened;
    for (const auto& input : inputs) {
        const std::filesystem::path nearest = nearest_existing(input.at);
        std::error_code dangling;
        const std::string existing = std::filesystem::canonical(nearest, dangling);
        const bool is_new = nearest != input.at;
        const bool needs_folder = is_new || S_ISDIR(sys::status_of(input.tree.get()).st_mode);
        if (dangling || std::filesystem::is_directory(existing) != needs_folder) {
            throw PolicyError{
                sys::format("cannot show an input at {}: {} is in the way. Choose another place with PATH:AT",
                            input.at, nearest.native())};
        }
        if (is_new) {
            if ((sys::mount_flags(existing) & MS_RDONLY) != 0) {
                reopen_for_writing(existing);
                reopened.push_back(existing);
            }
            sys::make_mount_point_for(input.tree.get(), input.at);
        }
        sys::attach_tree(input.tree.get(), is_new ? input.at : existing);
    }
    for (const auto& folder : reopened) sys::make_read_only(folder);
}

}  // namespace agentbox::cell
