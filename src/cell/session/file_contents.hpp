#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

// Ways to notice changes that a file's times do not show.
namespace agentbox::cell::session {

/// It leaves the access time alone, and does not read holes. Nothing if the file cannot be read.
std::optional<std::size_t> try_hash_file(int top, const std::string& path);

/// The files that the cell's processes have mapped as shared.
class SharedMappings {
public:
    /// `proc` is the cell's own.
    explicit SharedMappings(int proc);

    /// An overlay gives a file two inodes, and a hard link two names, so either is enough.
    [[nodiscard]] bool may_include(const std::string& name, std::uint64_t inode) const {
        return !is_complete_ || names_.contains(name) || inodes_.contains(inode);
    }

private:
    bool is_complete_ = true;
    std::set<std::string> names_;
    std::set<std::uint64_t> inodes_;
};

}  // namespace agentbox::cell::session
