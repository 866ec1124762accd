#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>

// The two ways in which a file can change while its times stay as they were.
namespace agentbox::cell {

/// Two writes that are nearer than this may get the same time.
inline constexpr auto coarsest_clock = std::chrono::milliseconds{20};

/// The files that the cell's processes have mapped as shared.
class SharedMappings {
public:
    /// `proc` is the cell's own /proc.
    explicit SharedMappings(int proc);

    /// A match of either is enough, since an overlay gives a file two inodes, and a hard link gives it two
    /// names.
    [[nodiscard]] bool may_include(const std::string& name, std::uint64_t inode) const {
        return !is_complete_ || names_.contains(name) || inodes_.contains(inode);
    }

private:
    bool is_complete_ = true;
    std::set<std::string> names_;
    std::set<std::uint64_t> inodes_;
};

}  // namespace agentbox::cell
