#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::levels {

/// Gives each cell a place on the host's disk.
///
/// Root mounts a sparse file with a file system of the limit's size. That file has no name, so it goes with
/// the cell however the host ends. Otherwise a cell gets a folder, inside one that this spawner keeps locked.
/// Each new spawner removes those that nobody has locked.
class CellDisks {
public:
    /// Falls back from a file to a folder, and says so in the plan. `owner` is the cells', if not the
    /// spawner's.
    CellDisks(protocol::CellPlan& plan, std::string folder, const std::string& empty_disk,
              std::optional<unsigned> owner);
    ~CellDisks();
    AGENTBOX_IMMOVABLE(CellDisks);

    /// Returns an unattached mount.
    sys::Fd make(protocol::CellId cell);

    /// Call it once the cell is gone.
    void remove(protocol::CellId cell);

private:
    [[nodiscard]] sys::Fd mount_new_disk() const;
    void make_own_folder();
    void remove_abandoned_folders();
    void unmount_in_background(std::vector<sys::Fd> disks);
    template <class Work>
    void in_background(Work work);

    std::string folder_;
    std::optional<unsigned> owner_;
    sys::Fd empty_disk_;
    sys::Fd unused_disk_;
    std::map<protocol::CellId, sys::Fd> disks_;
    std::string own_folder_;
    sys::Fd lock_;
    std::list<sys::Fd> children_;
};

}  // namespace agentbox::levels
