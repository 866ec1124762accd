#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

// The files of a log: the current one, and rotated parts that are named for their last record.
namespace agentbox::audit {

std::string part_name(const std::string& log, std::uint64_t last_seq);

/// The paths of a log's rotated parts, oldest first.
std::vector<std::string> rotated_parts(const std::string& log);

/// The log's current file, locked against other processes and threads. Failures throw system_error.
class LockedFile {
public:
    enum class Use : bool { read, append };

    LockedFile(const std::string& path, Use use);
    ~LockedFile();
    AGENTBOX_IMMOVABLE(LockedFile);

    [[nodiscard]] int fd() const { return fd_.get(); }

private:
    sys::Fd fd_;
};

std::uint64_t size_of(int fd);

/// Returns fewer bytes only at the end of the file.
std::string read_at(int fd, std::uint64_t offset, std::size_t size);

}  // namespace agentbox::audit
