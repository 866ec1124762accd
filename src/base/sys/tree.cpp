#include "base/sys/tree.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::sys {
namespace {

constexpr int deepest = 200;
constexpr std::uint64_t least_charge = 1024;

/// Opens a folder, restoring its owner's permissions first if they are needed. The handle pins it, so no link
/// can be swapped in.
Fd open_folder(int parent, const std::string& name) {
    const Fd handle{::openat(parent, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
    if (!handle) return {};
    if (const auto mode = status_of(handle.get()).st_mode;
        (mode & S_IRWXU) != S_IRWXU && ::faccessat(handle.get(), ".", R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
        ::chmod(sys::format("/proc/self/fd/{}", handle.get()).c_str(), (mode & 0777) | S_IRWXU);
    }
    return Fd{::openat(handle.get(), ".", O_RDONLY | O_CLOEXEC)};
}

bool remove_folder(int parent, const std::string& name, int depth);

/// Empties each folder by moving what it cannot delete up to the top, so depth costs no stack or descriptors.
/// An overlay refuses to move a folder of its lower layer, so such a one is removed where it is.
bool empty_folder(int top, int depth) {
    std::uint64_t moved = 0;
    for (bool progress = true; progress;) {
        const auto names = list_folder(top);
        if (names.empty()) return true;
        progress = false;
        for (const auto& name : names) {
            const bool is_own_folder{try_open_beneath(top, name, O_PATH | O_DIRECTORY, false)};
            if (const Fd folder = is_own_folder ? open_folder(top, name) : Fd{}) {
                for (const auto& inner : list_folder(folder.get())) {
                    if (::unlinkat(folder.get(), inner.c_str(), 0) == 0 || !open_folder(folder.get(), inner))
                        continue;
                    while (try_status(std::to_string(moved), top)) ++moved;
                    if (::renameat(folder.get(), inner.c_str(), top, std::to_string(moved).c_str()) == 0 ||
                        (errno == EXDEV && depth < deepest && remove_folder(folder.get(), inner, depth + 2)))
                        progress = true;
                }
            }
            if (::unlinkat(top, name.c_str(), 0) == 0 || ::unlinkat(top, name.c_str(), AT_REMOVEDIR) == 0)
                progress = true;
        }
    }
    return false;
}

bool remove_folder(int parent, const std::string& name, int depth) {
    const Fd top = open_folder(parent, name);
    return top ? empty_folder(top.get(), depth) && ::unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0
               : errno == ENOENT;
}

struct Measure {
    std::uint64_t most;
    std::uint64_t total = 0;
    std::set<ino_t> linked{};

    void add_folder(int parent, const std::string& name, int depth) {
        if (depth > deepest) total = most + 1;
        const Fd folder = total > most ? Fd{} : open_folder(parent, name);
        if (!folder) return;
        std::vector<std::string> names;
        try {
            names = list_folder(folder.get());
        } catch (const std::system_error&) {
            return;  // It has just been removed.
        }
        for (const auto& inner : names) {
            const auto status = total > most ? std::nullopt : try_status(inner, folder.get());
            if (!status) continue;
            const bool counted =
                !S_ISDIR(status->st_mode) && status->st_nlink > 1 && !linked.insert(status->st_ino).second;
            total += std::max<std::uint64_t>(counted ? 0 : status->st_blocks * 512, least_charge);
            if (S_ISDIR(status->st_mode)) add_folder(folder.get(), inner, depth + 1);
        }
    }
};

}  // namespace

bool try_remove_tree(const std::string& path, int folder) noexcept {
    try {
        return remove_folder(folder, path, 0);
    } catch (const std::exception&) {
        return false;
    }
}

std::uint64_t measure_tree(const std::string& path, std::uint64_t most, int folder) {
    Measure measure{most};
    measure.add_folder(folder, path, 0);
    return measure.total;
}

}  // namespace agentbox::sys
