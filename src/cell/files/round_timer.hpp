#pragma once

#include <optional>

#include "base/sys/poll_set.hpp"
#include "cell/files/listing.hpp"

namespace agentbox::cell {

/// Says when the next live round is due: soon after a change, and seldom while there is none. However much
/// the cell has written, listing it takes at most a fifth of init's time.
class RoundTimer {
public:
    void watch(sys::PollSet& events);
    [[nodiscard]] bool is_due();

    /// Watches the folders of a listing of an upper layer.
    void watch_folders(const Listing& listing);

    void note_round_began() { wanted_at_.reset(); }
    /// `took` is for how long the round kept init from its programs.
    void note_round_ended(sys::Clock::duration took);

    void want_round_in(sys::Clock::duration time);

private:
    [[nodiscard]] sys::Clock::time_point due_at() const;
    void read_events();

    sys::Fd inotify_;  ///< Made by the first round, so that a short call needs none.
    bool misses_changes_ = false;
    std::optional<sys::Clock::time_point> wanted_at_;
    std::optional<sys::Clock::time_point> next_poll_;
    sys::Clock::time_point not_before_;
};

}  // namespace agentbox::cell
