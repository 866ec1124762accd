#include "host/local/replaced_file.hpp"

#include <unistd.h>

#include <utility>

#include "base/sys/file.hpp"

namespace agentbox::host {

ReplacedFile::ReplacedFile(int top, const std::string& path, std::uint64_t new_size) {
    const auto status = status_beneath(top, path);
    version_ = HostVersion::of(status);
    if (!status || !S_ISREG(status->st_mode) || std::cmp_greater(status->st_size, new_size)) return;
    file_ = sys::try_open_beneath(top, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    left_ = status->st_size;
}

void ReplacedFile::compare(std::string_view bytes) {
    bytes = bytes.substr(0, left_);
    if (!file_ || bytes.empty()) return;
    std::string old(bytes.size(), '\0');
    if (std::cmp_not_equal(::read(file_.get(), old.data(), old.size()), old.size()) || old != bytes)
        file_.close();
    left_ -= bytes.size();
}

}  // namespace agentbox::host
