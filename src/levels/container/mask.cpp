#include "levels/container/mask.hpp"

#include <dirent.h>
#include <unistd.h>

#include <memory>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::levels {
namespace {

constexpr int deepest_search = 256;

const dirent* next_entry(DIR* entries, const std::string& name) {
    errno = 0;
    const dirent* entry = ::readdir(entries);  // NOLINT(concurrency-mt-unsafe): its types spare a stat.
    if (entry == nullptr && errno != 0) sys::check(-1, "list {}", name);
    return entry;
}

void walk(int parent, const std::string& name, const std::string& path, const protocol::HidePatterns& hiding,
          int depth, std::vector<std::string>& found) {
    if (!hiding.reaches_into(path)) return;
    if (depth > deepest_search)
        throw PolicyError{sys::format("it has folders nested more than {} deep", deepest_search)};
    sys::Fd folder = sys::try_open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    if (!folder) {
        if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return;  // There is no folder to look in.
        if (errno != EACCES) sys::check(-1, "list {}", name);
        // What is in a folder that can be entered but not listed could still be opened by name.
        if (::faccessat(parent, name.c_str(), X_OK, AT_EACCESS) == 0 || errno != EACCES)
            found.push_back(path);
        return;
    }
    const int fd = folder.get();
    const std::unique_ptr<DIR, int (*)(DIR*)> entries{::fdopendir(folder.release()), ::closedir};
    sys::check(entries ? 0 : -1, "list {}", path);
    while (const dirent* entry = next_entry(entries.get(), name)) {
        const std::string inner{static_cast<const char*>(entry->d_name)};
        if (inner == "." || inner == "..") continue;
        const auto inner_path = sys::join(path, inner);
        if (hiding.covers(inner_path)) {
            found.push_back(inner_path);
        } else if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) {
            walk(fd, inner, inner_path, hiding, depth + 1, found);
        }
    }
}

/// Copies a folder's mode to the mask, since an overlay shows the mode and owner of its top layer.
void mirror(const std::string& place, int folder, const std::string& path, std::optional<unsigned> owner) {
    const auto copy = sys::join(place, path);
    if (path != ".") {
        if (sys::try_status(copy)) return;
        mirror(place, folder, sys::parent_of(path), owner);
    }
    sys::make_folders(path == "." ? place : copy);
    const auto original = sys::try_status(path, folder);
    sys::check(::chmod(copy.c_str(), (original ? original->st_mode & 0777U : 0) | S_IRWXU), "hide in {}",
               path);
    if (owner) sys::check(::chown(copy.c_str(), *owner, *owner), "hide in {}", path);
}

}  // namespace

std::vector<std::string> find_hidden(int folder, const protocol::HidePatterns& hiding) {
    std::vector<std::string> found;
    walk(folder, ".", "", hiding, 0, found);
    return found;
}

void make_mask(const std::string& place, int folder, const std::vector<std::string>& hidden,
               std::optional<unsigned> owner) {
    mirror(place, folder, ".", owner);
    for (const auto& path : hidden) {
        mirror(place, folder, sys::parent_of(path), owner);
        sys::check(::mknod(sys::join(place, path).c_str(), S_IFCHR, 0), "hide {}", path);  // A whiteout.
    }
}

}  // namespace agentbox::levels
