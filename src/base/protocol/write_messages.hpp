#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "base/protocol/cell_messages.hpp"

// clang-format off
// The messages on the first socket that ConnectWriter carried. Init begins each round, and for each folder
// of `write` in turn:
//
//   from init:  (CellEntry FileData* Withdraw? | Omitted)*  FolderEnd
//   to init:    (HostEdit FileData*)*  Done
//   from init:  an EditAnswer for each HostEdit
//
// The host may send EditsWaiting at any time, to ask for a round.
// clang-format on
namespace agentbox::protocol {

/// Something that the cell has made, changed or removed.
struct CellEntry {
    std::string name;
    std::uint64_t size = 0;
    Node node{};
    std::int64_t changed = 0;  ///< When the cell last touched it, in nanoseconds.
    bool is_open = false;      ///< A program is still writing it, and it will come again.
    /// It may have been made from what the cell had before the last HostEdit of this name.
    bool may_miss_edit = false;
    AGENTBOX_FIELDS(name, size, node, changed, is_open, may_miss_edit)
};

/// The last file changed while it was read, and will come again.
struct Withdraw {
    AGENTBOX_FIELDS()
};

struct FolderEnd {
    /// If false, a file may have been moved to a name that has not come yet, so removals must wait.
    bool is_whole = true;
    bool is_live = false;  ///< No call or step waits for this round. Only such a round gets edits.
    AGENTBOX_FIELDS(is_whole, is_live)
};

/// Something that others have made, changed or removed in the host's folder.
struct HostEdit {
    std::string name;
    std::uint64_t size = 0;
    Node node{};
    bool has_contents =
        true;                ///< False for a large file, of which init can only say whether the cell sees it.
    bool is_hidden = false;  ///< It is sent as gone, but a file that the cell has made under that name stays.
    AGENTBOX_FIELDS(name, size, node, has_contents, is_hidden)
};

struct EditAnswer {
    enum class Kind : std::uint8_t {
        seen,  ///< The cell now sees it.
        busy,  ///< The cell is changing that path too.
        failed,
    };
    Kind kind{};
    AGENTBOX_FIELDS(kind)
};

struct EditsWaiting {
    AGENTBOX_FIELDS()
};

/// The only message on ConnectWriter's second socket. It carries an fspick of each folder's overlay.
struct OverlayContexts {
    std::uint32_t count = 0;
    AGENTBOX_FIELDS(count)
};
using OverlayChannel = Channel<OverlayContexts, OverlayContexts>;

using ToWriter = std::variant<CellEntry, FileData, Withdraw, Omitted, FolderEnd, EditAnswer>;
using FromWriter = std::variant<HostEdit, FileData, Done, EditsWaiting>;

using ChannelToWriter = Channel<ToWriter, FromWriter>;
using ChannelFromWriter = Channel<FromWriter, ToWriter>;

}  // namespace agentbox::protocol
