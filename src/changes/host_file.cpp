#include "changes/host_file.hpp"

#include <agentbox/error.hpp>

#include "policy/wording.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"

namespace agentbox::changes {

sys::Fd open_folder(const std::string& folder) {
    sys::Fd top =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + folder, O_RDONLY | O_DIRECTORY);
    if (!top)
        throw PolicyError{sys::format("cannot open {}: {}", policy::quoted(folder), sys::error_text(errno))};
    return top;
}

HostFile::HostFile(int top, const std::string& path)
    : parent{sys::try_open_beneath(top, sys::parent_of(path), O_PATH | O_DIRECTORY, false)} {
    is_in_a_mount = !parent && errno == EXDEV;
    name = sys::name_of(path);
    if (parent) status = sys::try_status(name, parent.get());
}

std::string HostFile::stamp() const {
    if (!status || is_folder()) return {};
    return sys::format("{}:{}:{}", status->st_ino, status->st_size, sys::nanoseconds_of(status->st_ctim));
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

bool HostFile::is(const Change::Version& version) const {
    if (!is_file_or_link() || !version.data) return false;
    const auto own = this->version(version.data->size());
    return own.is_link == version.is_link && is_executable(own) == is_executable(version) &&
           own.data == version.data;
}

}  // namespace agentbox::changes
