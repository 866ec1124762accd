#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "cell/files/change_tracker.hpp"
#include "cell/files/file_transfer.hpp"

namespace agentbox::cell {

/// Sends the host what has changed in the folders of `write`. Each is an overlay, so the cell never touches
/// the host's own files. A round covers every folder, and is over once the host has written it all.
class WriteBack {
public:
    explicit WriteBack(const CellContext& cell)
        : cell_{cell}, trackers_(cell.handles.mounts.writes.size()), unchanged_until_(trackers_.size()) {}

    void connect(sys::Fd socket) { host_ = {std::move(socket), protocol::Peer::trusted}; }

    /// No program is running, so whatever the next round finds will have been done after this moment.
    void note_idle();

    /// Returns the number of the first round that will see the folders as they are now.
    std::uint64_t request_round() { return requested_ = begun_ + 1; }
    [[nodiscard]] bool has_finished(std::uint64_t round) const { return finished_ >= round; }

    /// Makes progress without waiting.
    void watch(sys::PollSet& events, OtherProcesses others = OtherProcesses::alive);

    /// Kills every program, and waits until all requested rounds are over.
    void complete();

private:
    void begin_folder(OtherProcesses others);
    void read_answer();

    const CellContext& cell_;
    protocol::ChannelFromCell host_{sys::Fd{}, protocol::Peer::trusted};
    std::vector<ChangeTracker> trackers_;
    /// For each folder, the last time at which the cell is known to have had no unsent change.
    std::vector<std::chrono::system_clock::time_point> unchanged_until_;
    std::uint64_t requested_ = 0;
    std::uint64_t begun_ = 0;
    std::uint64_t finished_ = 0;
    std::size_t folder_ = 0;
    std::optional<FileSender> sender_;
    bool awaits_answer_ = false;
};

}  // namespace agentbox::cell
