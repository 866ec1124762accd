#include "features/overlay/host_file.hpp"

#include <unistd.h>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::overlay {

sys::Fd open_folder(const std::string& folder) {
    sys::Fd top =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + folder, O_RDONLY | O_DIRECTORY);
    if (!top)
        throw PolicyError{sys::format("cannot open {}: {}", sys::quoted(folder), sys::error_text(errno))};
    return top;
}

bool is_writable_in_a_cell(int top, const std::string& folder) {
    const auto owner = sys::status_of(top);
    const bool is_root = ::geteuid() == 0;
    for (auto path = folder;; path = sys::parent_of(path)) {
        const auto status = sys::try_status(path, top);
        if (!status || status->st_uid != (is_root ? owner.st_uid : ::geteuid()) ||
            status->st_gid != (is_root ? owner.st_gid : ::getegid()) ||
            (path == folder && (status->st_mode & S_IRWXU) != S_IRWXU))
            return false;
        if (path == ".") return true;
    }
}

mode_t permissions_after(mode_t on_host, std::uint32_t in_cell) {
    on_host &= 0777U;
    if (on_host == (in_cell & 0777U)) return on_host;
    const mode_t read = (on_host & in_cell & 0044U) | S_IRUSR;
    // A rewritten file loses its group's write permission only because of the cell's umask, so that is
    // restored.
    const mode_t may_write = (in_cell & S_IWUSR) != 0 ? in_cell | (read >> 1U) : in_cell;
    const mode_t write = (on_host & may_write & 0022U) | (in_cell & S_IWUSR);
    const mode_t may_run = (on_host & S_IXUSR) != 0 ? on_host : on_host | (read >> 2U);
    return read | write | (in_cell & may_run & 0111U);
}

HostFile::HostFile(int top, const std::string& path, Mounts mounts)
    : parent{
          sys::try_open_beneath(top, sys::parent_of(path), O_PATH | O_DIRECTORY, mounts == Mounts::enter)} {
    is_in_a_mount = !parent && errno == EXDEV;
    name = sys::name_of(path);
    if (parent) status = sys::try_status(name, parent.get());
}

std::string HostFile::stamp() const {
    if (!status || is_folder()) return {};
    return sys::format("{}:{}:{:o}:{}", status->st_ino, status->st_size, status->st_mode,
                       sys::nanoseconds_of(status->st_mtim));
}

Change::Version HostFile::version(std::uint64_t most_bytes) const {
    if (!status) return {};
    Change::Version found{.mode = status->st_mode & 0777U, .is_link = S_ISLNK(status->st_mode)};
    if (found.is_link) {
        found.data = sys::try_read_link(parent.get(), name);
    } else if (static_cast<std::uint64_t>(status->st_size) <= most_bytes) {
        const sys::Fd file = sys::try_open_beneath(parent.get(), name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
        if (file && S_ISREG(sys::status_of(file.get()).st_mode))
            found.data = sys::read_all(file.get(), most_bytes);
    }
    return found;
}

bool HostFile::is(std::string_view bytes, std::uint32_t mode, bool is_link) const {
    if (!status || !is_file_or_link() || S_ISLNK(status->st_mode) != is_link) return false;
    if (is_link) return version(0).data == bytes;
    return static_cast<std::size_t>(status->st_size) == bytes.size() &&
           permissions_after(status->st_mode, mode) == (status->st_mode & 0777U) &&
           version(bytes.size()).data == bytes;
}

std::optional<mode_t> HostFile::narrower_folder_mode(std::uint32_t in_cell) const {
    if (!status || !is_folder()) return std::nullopt;
    const mode_t old = status->st_mode & 0777U;
    const mode_t narrower = old & (permissions_after(old, in_cell | S_IRWXU) | S_IRWXU);
    return narrower == old ? std::nullopt : std::optional{narrower};
}

}  // namespace agentbox::overlay
