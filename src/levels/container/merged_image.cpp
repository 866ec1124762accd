#include "levels/container/merged_image.hpp"

#include <unistd.h>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {

sys::Fd mount_merged_image(const std::vector<std::string>& layers) {
    // A mount's options must fit in a page, so the layers get short names.
    const auto links = sys::join(staging_mount_point, "layers");
    sys::make_folders(links + "/empty");
    sys::make_folders(layout::merged_image);
    sys::check(::chdir(links.c_str()), "enter {}", links);
    std::string lower;
    int number = 0;
    for (const auto& layer : layers) {
        const auto name = std::to_string(number++);
        sys::check(::symlink(layer.c_str(), name.c_str()), "name the layer {}", layer);
        lower += name + ":";
    }
    // With no upper layer, an overlay needs two lower ones.
    if (layers.size() == 1) lower += "empty:";
    lower.pop_back();
    if (!sys::try_mount_overlay(layout::merged_image, MS_RDONLY | MS_NODEV | MS_NOSUID, "lowerdir=" + lower))
        throw HostError{
            sys::format("cannot stack the image's layers: {}.\n  That needs overlayfs, and $AGENTBOX_CACHE "
                        "on a local file system; in a container, mount a volume for it.",
                        sys::error_text(errno))};
    sys::check(::chdir("/"), "leave {}", links);
    return sys::open_path(layout::merged_image, O_PATH);
}

}  // namespace agentbox::levels
