#include "cell/files/round_timer.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/sys/format.hpp"

namespace agentbox::cell {
namespace {

constexpr auto first_round_delay = std::chrono::milliseconds{200};
constexpr auto delay_after_change = std::chrono::milliseconds{60};

/// inotify misses writes through a mapping, and before Linux 6.5 those through an overlay's open file.
constexpr auto poll_with_inotify = std::chrono::seconds{2};
constexpr auto poll_without_inotify = std::chrono::milliseconds{300};

/// Watches come from the allowance of the host's user, whose editor needs some too.
constexpr std::size_t most_folder_watches = 8192;

}  // namespace

sys::Clock::time_point RoundTimer::due_at() const {
    const auto poll = next_poll_.value_or(sys::Clock::time_point::max());
    return std::max(not_before_, std::min(wanted_at_.value_or(poll), poll));
}

bool RoundTimer::is_due() {
    if (!next_poll_) next_poll_ = sys::Clock::now() + first_round_delay;
    if (sys::Clock::now() < due_at()) return false;
    read_events();
    return true;
}

/// Once a round is wanted, further events would only wake init.
void RoundTimer::watch(sys::PollSet& events) {
    events.wake_at(due_at());
    if (!wanted_at_) events.watch(inotify_.get(), POLLIN, [this] { want_round_in(delay_after_change); });
}

void RoundTimer::read_events() {
    alignas(inotify_event) std::array<char, 65536> ignored;  // NOLINT(*-member-init)
    for (int reads = 0; inotify_ && reads < 100; ++reads) {
        if (::read(inotify_.get(), ignored.data(), ignored.size()) <= 0) return;
    }
}

void RoundTimer::want_round_in(sys::Clock::duration time) {
    wanted_at_ = std::min(wanted_at_.value_or(sys::Clock::time_point::max()), sys::Clock::now() + time);
}

void RoundTimer::watch_folders(const Listing& listing) {
    if (!inotify_) inotify_ = sys::Fd{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
    std::size_t count = 0;
    const auto add = [&](const std::string& path) {
        constexpr std::uint32_t changes =
            IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE;
        const auto place = sys::format("/proc/self/fd/{}/{}", listing.top.get(), path);
        const int watch = ++count > most_folder_watches
                              ? -1
                              : ::inotify_add_watch(inotify_.get(), place.c_str(),
                                                    changes | IN_ONLYDIR | IN_DONT_FOLLOW | IN_MASK_CREATE);
        // What was done in it between the listing and now has left no event.
        if (watch >= 0) want_round_in(delay_after_change);
        if (watch < 0 && (count > most_folder_watches || errno != EEXIST)) misses_changes_ = true;
    };
    add(".");
    for (const Listed& item : listing.items) {
        const auto kind = item.node.kind;
        if (kind == protocol::Node::Kind::folder || kind == protocol::Node::Kind::fresh_folder)
            add(item.path);
    }
}

void RoundTimer::note_round_ended(sys::Clock::duration took) {
    using Duration = sys::Clock::duration;
    const auto now = sys::Clock::now();
    not_before_ = now + 4 * took;
    next_poll_ =
        now + (std::exchange(misses_changes_, false) ? std::max<Duration>(poll_without_inotify, 20 * took)
                                                     : std::max<Duration>(poll_with_inotify, 200 * took));
}

}  // namespace agentbox::cell
