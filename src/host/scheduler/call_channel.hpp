#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <agentbox/result.hpp>

#include "base/protocol/cell_messages.hpp"
#include "base/sys/poll_set.hpp"
#include "host/scheduler/output_queue.hpp"

namespace agentbox::host {

using Ending = std::variant<Result, std::exception_ptr>;

/// All that passes between a caller's thread and the scheduler's for one call. The caller's callbacks never
/// run on the scheduler's thread, so a slow one delays no other call and no deadline.
class CallChannel {
public:
    /// With a terminal, output is never queued in a file, or Ctrl-C would leave a long backlog to scroll by.
    CallChannel(std::shared_ptr<const sys::Wakeup> wakeup, std::string input, bool input_open,
                bool has_terminal = false)
        : wakeup_{std::move(wakeup)},
          input_{std::move(input)},
          input_open_{input_open},
          is_input_whole_{!input_open && !has_terminal},
          output_{!has_terminal} {}

    /// For a job that was refused before it reached the scheduler.
    explicit CallChannel(const std::exception_ptr& error) { end(error); }

    struct Progress {
        std::vector<OutputChunk> output;
        bool has_violations = false;
        bool ended = false;
    };

    /// An honest interpreter reads each tool's result before it calls another.
    static constexpr std::size_t most_unread_replies = 16 * bounds::tool_message.bytes;

    // For the caller.
    Progress await_progress(sys::Clock::time_point deadline);
    std::vector<Violation> take_violations();
    Result take_result();
    void cancel();
    bool write(std::string_view input);
    std::size_t try_write(std::string_view input);
    [[nodiscard]] bool can_write() const;
    void close_input();
    void reply(std::string_view bytes);
    void send(protocol::ToCell control);
    void on_progress(std::function<void()> wake);
    [[nodiscard]] bool has_ended() const;
    [[nodiscard]] bool in_own_process() const { return !wakeup_ || wakeup_->in_own_process(); }

    /// Only for a call that has ended.
    [[nodiscard]] sys::Clock::time_point ended_at() const { return ended_at_; }

    /// Calls `look` with the result, if there is one that nobody has taken.
    void peek_result(const std::function<void(const Result&)>& look) const {
        const std::lock_guard lock{mutex_};
        if (const auto* result = ending_ ? std::get_if<Result>(&*ending_) : nullptr) look(*result);
    }

    /// Roughly, the memory that the job takes, or later its result.
    [[nodiscard]] std::size_t bytes_held() const;

    // For the dispatcher and the scheduler.
    void count_bytes(std::size_t bytes);
    /// Sets a sink for the input that is written later. Set it before the caller gets the Call.
    void copy_input_to(std::function<void(std::string_view)> sink) { input_sink_ = std::move(sink); }

    /// `complete` finishes the result on the caller's thread, so it may be slow. Set it before the caller
    /// gets the Call.
    void on_result(std::function<void(Result&)> complete) { complete_ = std::move(complete); }

    /// False if the call was cancelled while it waited its turn.
    bool mark_begun();
    [[nodiscard]] bool cancelled() const;
    [[nodiscard]] bool has_room_for_output() const;
    void deliver(OutputChunk chunk);
    void deliver(Violation violation);
    void finish(Ending ending);

    struct InputPiece {
        std::string bytes;
        bool is_last = false;
    };

    /// The size of the input, if it was given whole and not as a stream. Otherwise 0.
    [[nodiscard]] std::size_t whole_input_size() const;
    InputPiece take_input(std::size_t most);

    struct Controls {
        std::string replies;
        std::vector<protocol::ToCell> messages;
    };
    Controls take_controls();

private:
    void end(Ending ending);
    [[nodiscard]] bool has_progress() const { return ended_ || output_.bytes() > 0 || !violations_.empty(); }
    [[nodiscard]] bool takes_input_at_once() const;
    void add_input(std::string_view input);
    void notify_caller();
    void drop_late_output();
    void require_own_process() const;

    std::shared_ptr<const sys::Wakeup> wakeup_;
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    std::function<void()> wake_;
    std::string input_;
    std::size_t input_taken_ = 0;
    bool input_open_ = false;
    bool is_input_whole_ = false;
    std::function<void(std::string_view)> input_sink_;
    std::function<void(Result&)> complete_;
    Controls controls_;
    std::vector<Violation> violations_;
    OutputQueue output_;
    std::optional<sys::Clock::time_point> backlog_deadline_;
    bool has_dropped_output_ = false;
    std::optional<Ending> ending_;
    sys::Clock::time_point ended_at_;
    std::size_t other_bytes_ = 0;
    bool has_begun_ = false;
    bool cancelled_ = false;
    bool ended_ = false;
};

Result cancelled_result();

std::size_t bytes_of(const Files& files);

}  // namespace agentbox::host
