#include "levels/root/layered_tree.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

using Found = LayeredTree::Found;

constexpr int most_links_in_image = 40;  // As the kernel allows.

bool hides_layers_below(const std::string& folder) {
    char mark = 0;
    return ::lgetxattr(folder.c_str(), "user.overlay.opaque", &mark, 1) == 1 && mark == 'y';
}

std::optional<Found> look_up(const Found& folder, std::string_view name) {
    std::optional<Found> found;
    for (const auto& source : folder.sources) {
        auto path = sys::join(source, name);
        const auto status = sys::try_status(path);
        if (!status) continue;
        if (S_ISCHR(status->st_mode) || (found && !S_ISDIR(status->st_mode)))
            break;  // A device is a whiteout.
        if (!found) found = {sys::join(folder.path, name), *status, {}};
        found->sources.push_back(path);
        if (!S_ISDIR(status->st_mode) || hides_layers_below(path)) break;
    }
    return found;
}

}  // namespace

LayeredTree::LayeredTree(std::vector<std::string> layers) {
    for (auto& layer : layers) {
        // Overlayfs refuses a layer twice, and the lower copy would change nothing.
        if (std::ranges::count(layers_, layer) > 0) continue;
        // It also ignores this mark on a layer's top folder.
        if (hides_layers_below(layers_.emplace_back(std::move(layer)))) break;
    }
}

std::optional<Found> LayeredTree::resolve(const std::string& path) const {
    std::vector<Found> trail{{"/", {}, layers_}};
    trail.front().status.st_mode = S_IFDIR;
    std::vector<std::string> pending;
    const auto push = [&](std::string_view more) {
        const auto parts = sys::split(more, "/");
        pending.insert(pending.end(), parts.rbegin(), parts.rend());
        if (more.starts_with('/')) trail.resize(1);
    };
    push(path);
    for (int links = 0; !pending.empty();) {
        const auto part = std::move(pending.back());
        pending.pop_back();
        if (part == ".." && trail.size() > 1) trail.pop_back();
        if (part == ".." || part == ".") continue;
        auto next = look_up(trail.back(), part);
        if (!next || (S_ISLNK(next->status.st_mode) && ++links > most_links_in_image)) return std::nullopt;
        if (S_ISLNK(next->status.st_mode)) {
            push(sys::try_read_link(AT_FDCWD, next->sources.front()).value_or(""));
        } else {
            trail.push_back(std::move(*next));
        }
    }
    return std::move(trail.back());
}

std::vector<Found> LayeredTree::list(const Found& folder) {
    std::set<std::string> names;
    for (const auto& source : folder.sources) {
        if (::access(source.c_str(), R_OK) != 0) continue;
        for (auto& name : sys::list_folder(source)) names.insert(std::move(name));
    }
    std::vector<Found> entries;
    for (const auto& name : names) {
        if (auto entry = look_up(folder, name)) entries.push_back(std::move(*entry));
    }
    return entries;
}

}  // namespace agentbox::levels
