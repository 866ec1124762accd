#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/sys/fd.hpp"
#include "host/local/seen_versions.hpp"

namespace agentbox::host {

/// A file of the host, compared with the one that is arriving to replace it.
class ReplacedFile {
public:
    ReplacedFile(int top, const std::string& path, std::uint64_t new_size);

    /// Takes the new file's bytes, in order.
    void compare(std::string_view bytes);

    /// Whether the new file starts with all of this one, as far as has been compared. If so, nothing is lost.
    [[nodiscard]] bool is_only_added_to() const { return static_cast<bool>(file_); }
    [[nodiscard]] const HostVersion& version() const { return version_; }

private:
    sys::Fd file_;  ///< Closed at the first difference.
    HostVersion version_;
    std::uint64_t left_ = 0;
};

}  // namespace agentbox::host
