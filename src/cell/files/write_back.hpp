#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "cell/files/round_sender.hpp"
#include "cell/files/round_timer.hpp"
#include "cell/files/view_updater.hpp"

namespace agentbox::cell {

/// Sends the host what has changed in the folders of `write`. Each is an overlay, so the cell never touches
/// the host's own files. A round covers every folder, and is over once the host has written it all.
///
/// The end of a call or step requests a round, which sends everything. In between there are live rounds,
/// which send what has settled, and bring back the host's own edits.
class WriteBack {
public:
    explicit WriteBack(CellContext& cell);

    /// Takes the sockets of a ConnectWriter.
    void connect(protocol::ChannelFromCell& from);

    /// No program is running, so whatever the next round finds will have been done after this moment.
    void note_idle();

    /// Returns the number of the first round that will see the folders as they are now.
    std::uint64_t request_round() { return requested_ = begun_ + 1; }
    /// The same for a live round, which leaves out what is half written.
    std::uint64_t request_live_round();
    [[nodiscard]] bool has_finished(std::uint64_t round) const { return finished_ >= round; }

    /// Makes progress without waiting.
    void watch(sys::PollSet& events, OtherProcesses others = OtherProcesses::alive);

    /// Kills every program, and waits until all requested rounds are over.
    void complete();

private:
    struct Folder {
        const Overlay* overlay;
        sys::Fd view;
        UnsentChanges changes;
        /// The last time at which the cell is known to have had no unsent removal.
        std::chrono::system_clock::time_point unchanged_until{};
        bool has_waiting_removals = false;
    };

    void begin_round();
    void begin_folder(OtherProcesses others);
    void end_sending(bool has_left_any);
    void read_host();
    void end_folder();

    const CellContext& cell_;
    protocol::ChannelToWriter host_{sys::Fd{}, protocol::Peer::trusted};
    std::vector<Folder> folders_;
    std::vector<sys::Fd> contexts_;  ///< Until the host has them.
    RoundTimer timer_;
    std::uint64_t requested_ = 0;
    std::uint64_t begun_ = 0;
    std::uint64_t finished_ = 0;

    // The round under way.
    bool is_live_ = false;
    sys::Clock::duration time_listing_{};
    std::size_t folder_ = 0;
    bool is_listing_whole_ = true;  ///< Nothing was moved while the folder was listed.
    std::optional<RoundSender> sender_;
    std::optional<ViewUpdater> updater_;  ///< From the end of sending until the host's Done.
};

}  // namespace agentbox::cell
