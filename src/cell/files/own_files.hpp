#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cell/files/listing.hpp"
#include "cell/files/saved_tree.hpp"
#include "cell/init/cell_context.hpp"

namespace agentbox::cell {

struct SavedFiles {
    struct Setting {
        std::string bytes;
        timespec modified{};
    };

    std::vector<SavedTree> trees;             ///< One for each place.
    std::map<std::string, Setting> settings;  ///< The files of /etc that are mounts, by path.
    bool was_linked = false;
};

/// Saves and restores all the cell's own writable places. A folder of `write` is not among them. `transient`
/// are paths to pass over. Errors are PolicyErrors.
class OwnFiles {
public:
    /// Make this before any program runs, since a program could move the places.
    explicit OwnFiles(const CellContext& cell);

    SavedFiles save(const std::multiset<std::string>& transient);
    /// Call this first if a process from before `saved` is running.
    void move_folders_back(const SavedFiles& saved, const std::multiset<std::string>& transient);
    void restore(const SavedFiles& saved, const std::multiset<std::string>& transient);

    /// Call this before the host sees the overlay's changes, since applying them replaces its lower layer. It
    /// does what there is room for.
    void keep_hosts_versions(const std::vector<SavedFiles*>& all,
                             const std::multiset<std::string>& transient);

    /// Marks the files of the overlay's upper layer that only a rollback has put there.
    void mark_copies_of_host(Listing& listing) const;

private:
    void add_place(const std::string& given);
    [[nodiscard]] std::set<std::string> passed_over(const std::multiset<std::string>& transient) const;
    void restore_trees(const SavedFiles& saved, const std::set<std::string>& passed);

    const CellContext& cell_;
    std::vector<WritablePlace> places_;
    KnownVersions versions_;
    std::map<std::string, FileStatus> copies_of_host_;  ///< By whole path, as each was left.
    std::optional<ContentStore> store_;
};

}  // namespace agentbox::cell
