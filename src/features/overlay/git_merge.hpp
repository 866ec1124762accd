#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "features/overlay/common_versions.hpp"
#include "features/overlay/git_locks.hpp"
#include "features/overlay/git_state.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {

/// Whether a ref cannot move because the host has switched to `hosts_head` meanwhile. Either the cell's files
/// and index would land on the wrong branch, or the host's branch would move under its working tree.
bool is_upset_by_switch(const GitUpdate& update, const std::string& hosts_head, const std::string& ref,
                        bool changes_index);

/// Works out the files that bring an update into the host's repository as it is now. It writes nothing but
/// git's locks, which it holds while it lasts.
class GitMerge {
public:
    /// Throws PolicyError if the host has switched branch, or would check out contents that were never shown.
    GitMerge(int top, const GitUpdate& update, const protocol::HidePatterns& leave);

    /// Call this once the files are written.
    void note_applied(CommonVersions& common) const;

    std::vector<Change> files;  ///< In the order to write them: nothing comes before what it refers to.
    std::vector<std::string> folders_added;
    std::vector<std::string> folders_deleted;
    std::vector<std::string> conflicts;
    std::vector<std::string> left;

private:
    [[nodiscard]] std::string path_of(const std::string& name) const;
    void choose_edits(const protocol::HidePatterns& leave);
    void merge_into(GitValues& values, bool of_the_index);
    void check_head(const std::string& hosts_head) const;
    void add_objects();
    void add_logs(const GitValues& refs, const protocol::HidePatterns& leave);
    void add_refs(const GitState& host);
    void add_index(const GitState& host);
    void write(const std::string& name, std::string bytes, std::uint32_t mode = 0666);
    void remove(const std::string& name);
    void remove_folders(const std::string& folder);

    int top_;
    const GitUpdate& update_;
    GitLocks locks_;
    std::vector<const GitEdit*> chosen_;
    std::map<std::string, std::string> due_;  ///< The chosen values that the host lacks.
};

}  // namespace agentbox::overlay
