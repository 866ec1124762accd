#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "features/overlay/common_versions.hpp"
#include "features/overlay/git_objects.hpp"
#include "features/overlay/git_state.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {

/// Finds what a cell has done to one repository, by a three-way merge of its GitValues.
class GitComparison {
public:
    /// `origin` is the host's state when the overlay began.
    GitComparison(const CellView& cell, std::string git_folder, const GitState& origin,
                  CommonVersions& common);

    /// How the cell's values differ from the last that both sides had. Throws GitDataError.
    [[nodiscard]] std::vector<GitEdit> cell_edits() const;

    /// Adds to the changes those of `edits` that the host lacks. If they cannot be checked, it adds nothing
    /// and throws GitDataError.
    void add_to(Changes& changes, OutsideDiff& outside, std::vector<GitEdit> edits,
                ObjectAllowance& allowance);

private:
    using Root = protocol::CheckObjects::Root;

    [[nodiscard]] std::string path_of(const std::string& name) const { return git_folder_ + '/' + name; }
    [[nodiscard]] GitValues index_values(const std::string& bytes, const char* whose) const;
    [[nodiscard]] bool is_untouched(const std::string& key) const;
    void drop_what_the_host_has(std::vector<GitEdit>& edits, const GitValues& host);
    void add_roots(const GitEdit& edit, std::vector<Root>& roots) const;
    [[nodiscard]] std::vector<GitFile> new_log_lines() const;
    [[nodiscard]] std::optional<GitEdit> branch_left_by(const std::vector<GitEdit>& edits) const;
    [[nodiscard]] GitValues shared_refs() const;
    [[nodiscard]] GitEdit head_of_cell(const std::vector<GitEdit>& edits, const GitValues& host) const;

    const CellView& cell_;
    std::string git_folder_;
    const GitState& origin_;
    CommonVersions& common_;
    GitState in_cell_;
    std::uint32_t id_size_;
};

/// The git folders that a cell has touched. A submodule's is in the `modules` of another.
std::set<std::string> touched_git_folders(const CellView& cell, const Changes& git_files);

}  // namespace agentbox::overlay
