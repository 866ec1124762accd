#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/fd.hpp"
#include "base/sys/format.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::sys {

/// Starts the name of a file or folder that holds contents which are not in place yet. No such name is among
/// the files that a cell returns.
inline constexpr std::string_view staging_prefix = ".agentbox-staging-";

inline std::string random_staging_name() {
    std::random_device random;
    return sys::format("{}{:08x}{:08x}", staging_prefix, random(), random());
}

/// Changes to the files under a folder, which are all undone unless commit() is reached. It follows no link.
///
/// New contents wait in a staging folder, and what they replace goes there, so each change is a rename. If
/// the process is killed, that folder stays, and its file `names` says which path each of the others is for.
class FileTransaction {
public:
    /// A name in a staging folder.
    struct Slot {
        int folder;
        std::string name;
    };

    /// `top` must outlive this. A later transaction with the same `staging_name` clears away what this one
    /// leaves.
    FileTransaction(int top, std::string staging_name);
    ~FileTransaction();
    AGENTBOX_IMMOVABLE(FileTransaction);

    /// An unused name on the same mount as `path`.
    Slot slot_for(const std::string& path);

    /// Fails if the path is taken.
    void add_file(const Slot& slot, const std::string& path);

    // These two return where the old file now is.
    Slot replace_file(const Slot& slot, const std::string& path);
    Slot remove_file(const std::string& path);

    /// Returns the new folder, open with O_PATH.
    Fd add_folder(const std::string& path, mode_t mode);

    /// Fails unless it is empty.
    void remove_folder(const std::string& path);
    void set_folder_mode(const std::string& path, mode_t mode);

    void commit() { undo_.clear(); }

private:
    struct Staging {
        Fd parent;
        std::string name;
        Fd folder;
        Fd names;
    };

    [[nodiscard]] Fd open_parent(const std::string& path) const;
    [[nodiscard]] std::string mount_of(const std::string& path) const;
    [[nodiscard]] Staging make_staging(const std::string& mount) const;
    void move_back(const Slot& slot, const std::string& path, unsigned flags) const;

    int top_;
    std::string staging_name_;
    std::map<std::string, Staging> stagings_;  ///< By mount, since a rename cannot leave one.
    std::size_t slots_ = 0;
    std::vector<std::function<void()>> undo_;
};

}  // namespace agentbox::sys
