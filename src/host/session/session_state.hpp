#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "base/sys/relay.hpp"
#include "host/local/cell.hpp"
#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/concurrency_limit.hpp"

namespace agentbox::host {

class Run;

/// A session on the engine's thread: what its own call and its steps know of each other.
class SessionState {
public:
    SessionState(const Limits& limits, bool has_overlay) : limits_{limits}, has_overlay_{has_overlay} {}

    /// Any thread may add one. It takes effect at the engine's next turn.
    void forward(sys::Fd listener, std::uint16_t port);

    // For the session's own call.
    void move_in(Run& run);
    void move_in(std::string remote_name);
    void advance();
    void watch(sys::PollSet& events);
    void move_out(const Ending& ending);

    /// It is ending by itself, so its result will have its files.
    void expect_files() { returns_files_ = true; }
    [[nodiscard]] bool returns_files() const { return returns_files_; }

    // For its steps.
    [[nodiscard]] bool is_waiting_for_a_cell() const {
        return run_ == nullptr && remote_name().empty() && why_closed().empty();
    }
    std::unique_ptr<Cell> open_step();
    void step_ended();

    /// The outcome of a step that the session's end cut short. Nothing if its cell was lost.
    [[nodiscard]] std::optional<Outcome> outcome() const;

    /// For a step that init did not answer properly. Nothing less than the cell's end can be relied on then.
    void evict();

    /// For a step whose want of memory ended the cell. The session's own call may not have heard of that yet.
    void close_for_memory();

    /// A server's name for it, once that has opened it. Any thread may ask.
    [[nodiscard]] std::string remote_name() const;

    /// Empty while it is open. Any thread may ask.
    [[nodiscard]] std::string why_closed() const;
    void throw_if_closed() const;

    [[nodiscard]] bool went_idle() const { return went_idle_; }

    const std::shared_ptr<Lane> interpreter = std::make_shared<Lane>(1);

private:
    void accept(int listener, std::uint16_t port);
    [[nodiscard]] std::optional<sys::Clock::time_point> idle_deadline() const;
    [[nodiscard]] std::string explain(const Ending& ending) const;

    Limits limits_;
    bool has_overlay_;
    std::atomic<bool> returns_files_ = false;
    Run* run_ = nullptr;
    std::optional<Outcome> outcome_;
    std::size_t steps_ = 0;
    sys::Clock::time_point last_used_;
    bool went_idle_ = false;
    bool was_evicted_ = false;
    std::list<sys::Relay> tunnels_;

    mutable std::mutex mutex_;
    std::list<std::pair<sys::Fd, std::uint16_t>> listeners_;
    std::string remote_name_;
    std::string why_closed_;
};

}  // namespace agentbox::host
