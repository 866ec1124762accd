#pragma once

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// Whether the cell's file system is full. Init does not see a write fail, so this is its evidence for
/// limits.disk. A session's steps share one, so that only one of them is said to have filled the disk.
class DiskSpace {
public:
    struct Reading {
        bool lacks_blocks = false;
        bool lacks_inodes = false;
        bool has_filled = false;  ///< It lacks something that it had at the last reading.
        std::uint64_t free_bytes = 0;
    };

    /// `storage` is negative if the cell's files are in memory.
    DiskSpace(const protocol::CellPlan& plan, int storage) : plan_{plan}, storage_{storage} {}

    /// Whether a write can fail at limits.disk.
    [[nodiscard]] bool is_limited() const { return plan_.limits.disk && !plan_.samples_disk(); }

    Reading read();

private:
    const protocol::CellPlan& plan_;
    int storage_;
    sys::Fd workspace_;  ///< Opened at the first reading, if there is no `storage_`.
    Reading last_;
};

}  // namespace agentbox::cell
