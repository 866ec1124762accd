#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/protocol/write_messages.hpp"
#include "base/sys/immovable.hpp"
#include "base/trees/unpacker.hpp"
#include "cell/files/file_writers.hpp"
#include "cell/files/unsent_changes.hpp"

namespace agentbox::cell {

/// Makes the cell's view of a folder of `write` show what the host now has.
///
/// An overlay keeps showing a file that it has looked up or copied up, whatever happens to the folder below.
/// So where the view differs, this makes the host's edit again through the overlay.
class ViewUpdater {
public:
    using Answer = protocol::EditAnswer::Kind;

    /// `view` is the top of `overlay`. The references must outlive this.
    ViewUpdater(const CellContext& cell, int view, const Overlay& overlay, UnsentChanges& changes)
        : cell_{cell},
          view_{view},
          at_{overlay.at},
          git_config_{overlay.git_config.get()},
          changes_{changes} {}
    ~ViewUpdater() = default;
    AGENTBOX_IMMOVABLE(ViewUpdater);

    // Each returns the answer once the edit is complete.
    std::optional<Answer> begin(protocol::HostEdit edit);
    std::optional<Answer> add(std::string_view bytes);

    /// A file that the cell removed just before it reached the host has no whiteout, and so has come back
    /// from below. This removes it again.
    void remove_if_back(const std::string& path);

private:
    [[nodiscard]] std::optional<struct stat> status_in_view(const std::string& path) const;
    [[nodiscard]] bool is_shown_already() const;
    [[nodiscard]] bool is_in_removed_folder() const;
    bool is_busy(const std::string& path);
    std::optional<Answer> prepare();
    Answer complete();
    [[nodiscard]] bool is_for_git_config() const;
    [[nodiscard]] Answer update_git_config() const;
    Answer remove_tree(const std::string& path);
    bool try_unlink(const std::string& path, bool is_folder);
    [[nodiscard]] std::vector<std::string> parents_not_copied_up(const std::string& path) const;
    void note_parents(const std::vector<std::string>& parents);

    const CellContext& cell_;
    int view_;
    std::string at_;
    int git_config_;
    UnsentChanges& changes_;
    FileWriters writers_{cell_.handles.proc.get()};
    trees::Unpacker unpacker_{view_, trees::Unpacker::Destination::host};

    protocol::HostEdit edit_;
    std::string small_contents_;  ///< Of a link, or of .git/config.
    std::uint64_t awaited_ = 0;
    std::optional<Answer> answer_;  ///< If it is known before the contents have come.
};

}  // namespace agentbox::cell
