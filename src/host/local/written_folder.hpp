#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "base/protocol/plan.hpp"
#include "base/protocol/write_messages.hpp"
#include "base/trees/unpacker.hpp"
#include "features/masking/redaction.hpp"
#include "host/local/host_edits.hpp"
#include "host/local/pending_removals.hpp"
#include "host/local/replaced_file.hpp"

namespace agentbox::host {

/// What did not reach a folder of `write`, by its path in the cell, with the reason.
using Omissions = std::map<std::string, std::string>;

/// What all of one cell's folders of `write` share.
struct WriteRules {
    protocol::HidePatterns hiding;
    std::uint64_t room = protocol::unlimited;  ///< What is left of limits.disk.
    /// Makes a masker that finds guarded text. It is empty if the policy guards none.
    std::function<std::unique_ptr<egress::Masker>()> make_masker{};
    /// If so, the cell gets what others do to the folders, and replaces no version that it has not got.
    bool shows_host_edits = false;
};

/// Makes a cell's changes to one folder of the host. The messages are hostile, so every rule is held here.
class WrittenFolder {
public:
    /// `rules` must outlive it.
    WrittenFolder(const protocol::Bind& folder, WriteRules& rules);

    /// Throws ProtocolError for any message but those that come before a FolderEnd.
    void accept(const protocol::ToWriter& message);

    /// Ends a round. See FolderEnd::is_whole.
    void finish(bool is_whole);
    Omissions take_omissions();

    /// Null unless the rules show the cell those.
    HostEdits* host_edits() { return host_edits_ ? &*host_edits_ : nullptr; }

private:
    void begin(const protocol::CellEntry& file);
    void add(std::string_view bytes);
    void end_entry();
    void check_for_guarded_text(std::string_view bytes, bool is_last);
    [[nodiscard]] std::string masked(const std::string& text) const;
    [[nodiscard]] bool has_room_for_entry() const;
    void give_back_room(const std::string& path);
    void give_back_room_of_missing();
    [[nodiscard]] bool try_make_way_for_entry();
    void charge_entry(const std::optional<struct stat>& written);
    std::optional<struct stat> try_put_file_in_place();
    void await_hosts_git() const;
    void drop_entry();
    void spare_host_version(const std::optional<struct stat>& present);
    void put_entry_beside(const struct stat& present);
    void remove(const std::string& path, std::int64_t earliest);
    void omit_entry(const std::string& reason);
    [[nodiscard]] std::string shown_path(const std::string& path) const;
    void note_omission(const std::string& path, const std::string& reason);
    template <class Action>
    void or_omit(Action action);

    std::string at_;
    sys::Fd top_;
    WriteRules& rules_;
    trees::Unpacker unpacker_{top_.get(), trees::Unpacker::Destination::host};
    struct Written {
        std::uint64_t room;
        std::int64_t modified;
    };
    std::map<std::string, Written> charged_;  ///< What the cell has put here.
    bool has_looked_for_missing_ = false;     ///< In this round.
    Omissions omitted_;
    std::map<std::string, std::vector<std::string>> conflicts_;  ///< Each file, with its conflict copies.
    SeenVersions seen_{top_.get()};
    /// For a file in conflict: the host's version, and where the cell's has gone.
    std::map<std::string, std::pair<HostVersion, std::string>> put_beside_;
    std::optional<HostEdits> host_edits_;
    PendingRemovals removals_;

    trees::Entry entry_;
    bool is_taken_ = false;
    bool is_open_in_cell_ = false;
    std::int64_t changed_in_cell_ = 0;
    std::optional<ReplacedFile> replaced_;
    std::uint64_t received_ = 0;
    std::unique_ptr<egress::Masker> masker_;
    std::string unchecked_;  ///< What the masker holds back.
};

}  // namespace agentbox::host
