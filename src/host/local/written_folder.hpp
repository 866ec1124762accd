#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/hide_patterns.hpp"
#include "base/protocol/plan.hpp"
#include "base/trees/unpacker.hpp"
#include "features/masking/redaction.hpp"
#include "host/local/pending_removals.hpp"

namespace agentbox::host {

/// What did not reach a folder of `write`, by its path in the cell, with the reason.
using Omissions = std::map<std::string, std::string>;

/// What all of one cell's folders of `write` share.
struct WriteRules {
    protocol::HidePatterns hiding;
    std::uint64_t room = protocol::unlimited;  ///< What is left of limits.disk.
    /// Makes a masker that finds guarded text. It is empty if the policy guards none.
    std::function<std::unique_ptr<egress::Masker>()> make_masker{};
};

/// Makes a cell's changes to one folder of the host. The messages are hostile, so every rule is held here.
class WrittenFolder {
public:
    /// `rules` must outlive it.
    WrittenFolder(const protocol::Bind& folder, WriteRules& rules);

    /// Throws ProtocolError for any message but those of `results`.
    void accept(const protocol::FromCell& message);

    /// Ends a round, and returns what was left out of it.
    Omissions finish();

private:
    void begin(const protocol::GotFile& file);
    void add(std::string_view bytes);
    void end_entry();
    void check_for_guarded_text(std::string_view bytes, bool is_last);
    [[nodiscard]] std::string masked(const std::string& text) const;
    [[nodiscard]] bool has_room_for_entry() const;
    void give_back_room(const std::string& path);
    void make_way_for_entry();
    void remove(const std::string& path, std::int64_t earliest);
    void omit_entry(const std::string& reason);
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
    Omissions omitted_;
    PendingRemovals removals_;

    trees::Entry entry_;
    bool is_taken_ = false;
    std::uint64_t received_ = 0;
    std::unique_ptr<egress::Masker> masker_;
    std::string unchecked_;  ///< What the masker holds back.
};

}  // namespace agentbox::host
