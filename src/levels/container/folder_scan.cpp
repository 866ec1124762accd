#include "levels/container/folder_scan.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <set>
#include <tuple>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {
namespace {

constexpr int deepest = 256;

class FolderScanner {
public:
    FolderScanner(const struct stat& top, bool check_owners)
        : owner_{top.st_uid}, check_owners_{check_owners} {
        found.all_public = is_public(top.st_mode);
    }

    void walk(int folder, const std::string& path, int depth) {
        if (depth > deepest)
            throw PolicyError{sys::format("it has folders nested more than {} deep", deepest)};
        for (const auto& name : sys::list_folder(folder)) {
            struct statx status{};
            constexpr int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
            if (::statx(folder, name.c_str(), flags, STATX_TYPE | STATX_MODE | STATX_UID, &status) != 0) {
                fail_on_shortage("examine a file");
                continue;
            }
            if (!classify(status, path, name)) continue;
            const auto child = sys::try_open_beneath(folder, name, O_RDONLY | O_DIRECTORY);
            if (child) {
                walk(child.get(), sys::join(path, name), depth + 1);
            } else {
                fail_on_shortage("list a folder");
            }
        }
    }

    FolderScan found;

private:
    /// Records an entry. Returns true for a folder to walk into.
    bool classify(const struct statx& status, const std::string& path, const std::string& name) {
        const unsigned mode = status.stx_mode;
        if (S_ISSOCK(mode) || S_ISFIFO(mode)) found.sockets_and_pipes.push_back(sys::join(path, name));
        if (!S_ISDIR(mode) && !S_ISREG(mode)) return false;
        const bool foreign = check_owners_ && !is_public(mode) && status.stx_uid != owner_;
        if (foreign || (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
            found.parts.push_back(sys::join(path, name));
            return false;
        }
        found.all_public = found.all_public && is_public(mode);
        return S_ISDIR(mode);
    }

    unsigned owner_;
    bool check_owners_;
};

}  // namespace

void fail_on_shortage(std::string_view action) {
    if (errno == EIO || errno == ENOMEM || errno == ENOSPC || errno == EMFILE || errno == ENFILE)
        sys::check(-1, "{}", action);
}

bool is_public(unsigned mode) {
    const unsigned needed = S_IROTH | ((mode & S_IXUSR) != 0 ? S_IXOTH : 0);
    return (mode & needed) == needed;
}

FolderScan scan_folder(int folder, bool check_owners) {
    FolderScanner scanner{sys::status_of(folder), check_owners};
    scanner.walk(sys::open_at(folder, ".", O_RDONLY | O_DIRECTORY).get(), "", 1);
    return std::move(scanner.found);
}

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

namespace {

/// Each is a point, a device, and the folder of that device.
using MountSet = std::set<std::tuple<std::string, std::string, std::string>>;

MountSet outside_staging_mount(const std::vector<sys::MountInfo>& mounts) {
    MountSet set;
    for (const auto& mount : mounts) {
        if (!sys::is_within(mount.point, staging_mount_point))
            set.emplace(mount.point, mount.device, mount.root);
    }
    return set;
}

std::vector<std::string> points_of(const MountSet& mounts) {
    std::vector<std::string> points;
    for (const auto& mount : mounts) points.push_back(std::get<0>(mount));
    return points;
}

}  // namespace

HostMounts::HostMounts() : table_{sys::open_path("/proc/self/mountinfo", O_RDONLY)} {}

void HostMounts::require_same_at(const std::string& path, sys::Submounts submounts) {
    // The kernel tells of each change once.
    if (sys::wait_for(table_.get(), POLLPRI, sys::Clock::duration::zero())) is_compared_ = false;
    if (!is_compared_) compare();
    for (const auto& point : differing_points_) {
        if (sys::is_within(path, point) || (submounts == sys::Submounts::with && sys::is_within(point, path)))
            throw PolicyError{
                sys::format("{} was mounted or unmounted after this Sandbox was made, and this host does not "
                            "pass that on. Make a new Sandbox, or run `mount --make-rshared /` first",
                            point)};
    }
}

bool HostMounts::may_have_later_mount_in(const std::string& folder) const {
    return std::ranges::any_of(
        points_, [&](const auto& point) { return point != folder && sys::is_within(point, folder); });
}

void HostMounts::compare() {
    sys::check(::lseek(table_.get(), 0, SEEK_SET), "read the host's mounts");
    const auto hosts = outside_staging_mount(sys::parse_mounts(sys::read_all(table_.get())));
    MountSet differing;
    std::ranges::set_symmetric_difference(hosts, outside_staging_mount(sys::current_mounts()),
                                          std::inserter(differing, differing.end()));
    points_ = points_of(hosts);
    differing_points_ = points_of(differing);
    is_compared_ = true;
}

}  // namespace agentbox::levels
