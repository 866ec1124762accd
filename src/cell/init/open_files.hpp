#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace agentbox::cell {

/// What a cell holds only through descriptors, each counted once, in bytes.
struct OpenFiles {
    std::uint64_t nameless = 0;                   ///< Files on a disk that have been deleted.
    std::uint64_t pipes = 0;                      ///< What is unread in them.
    std::map<ino_t, std::uint64_t> memory_files;  ///< Those of memfd_create.
    std::set<ino_t> sockets;
};

OpenFiles measure_open_files(int proc, const std::vector<std::string>& processes);

}  // namespace agentbox::cell
