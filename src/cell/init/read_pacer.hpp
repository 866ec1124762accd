#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

#include "base/sys/poll_set.hpp"

namespace agentbox::cell {

/// Decides when init pauses between reads of a pipe. Waking init and the host costs several times what a
/// small write does, so a long run of such writes is read in batches.
class ReadPacer {
public:
    static constexpr std::chrono::microseconds pause{250};
    /// How long a run must last. The end of a run is then late by only a small part of its length.
    static constexpr std::chrono::microseconds window = 8 * pause;
    /// A longer gap ends a run. On a busy machine, the writer and init each wait some milliseconds for a
    /// core.
    static constexpr std::chrono::milliseconds longest_gap{20};

    /// Call after each read of `pipe` that gave bytes.
    void note_read(int pipe, std::size_t bytes, sys::Clock::time_point now);

    /// Forgets the run so far, and ends any pause.
    void reset() { *this = {}; }

    /// When the latest pause ends or ended, if the last read began one.
    [[nodiscard]] std::optional<sys::Clock::time_point> pause_end() const { return pause_end_; }

private:
    sys::Clock::time_point window_start_;
    std::size_t reads_ = 0;
    std::size_t bytes_ = 0;
    std::size_t largest_batch_ = 0;
    std::optional<sys::Clock::time_point> pause_end_;
};

}  // namespace agentbox::cell
