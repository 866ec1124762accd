#include "cell/init/read_pacer.hpp"

#include <fcntl.h>

#include <algorithm>

namespace agentbox::cell {

void ReadPacer::note_read(int pipe, std::size_t bytes, sys::Clock::time_point now) {
    if (pause_end_) {
        const bool run_goes_on = now < *pause_end_ + longest_gap && bytes <= largest_batch_;
        if (run_goes_on) {
            pause_end_ = now + pause;
            return;
        }
        reset();
    }
    if (reads_++ == 0) window_start_ = now;
    bytes_ += bytes;
    if (now - window_start_ < window) return;

    const auto pauses = static_cast<std::size_t>((now - window_start_) / pause);
    if (reads_ >= 2 * pauses) {
        // A writer must not fill the pipe in a pause. A terminal or a socket has no size, so it gets no
        // pause.
        largest_batch_ = std::max(::fcntl(pipe, F_GETPIPE_SZ), 0) / 2;
        if (2 * bytes_ < largest_batch_ * pauses) pause_end_ = now + pause;
    }
    reads_ = bytes_ = 0;
}

}  // namespace agentbox::cell
