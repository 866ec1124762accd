#include "levels/container/folder_scan.hpp"

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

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

}  // namespace agentbox::levels
