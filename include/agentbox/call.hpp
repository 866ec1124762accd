#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string_view>

#include <agentbox/export.hpp>
#include <agentbox/job.hpp>
#include <agentbox/result.hpp>

namespace agentbox {

namespace host {
class Dispatcher;
class CallChannel;
}  // namespace host

/// A running job. Its limits are enforced even while nobody waits, and destroying the Call cancels it. One
/// thread at a time may wait; any thread may cancel or write.
class AGENTBOX_API Call {
public:
    Call(Call&&) noexcept = default;
    Call& operator=(Call&& other) noexcept;
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// Delivers output and violations to the callbacks until the call ends. Returns the result, only once.
    Result wait(const std::stop_token& stop = {});

    /// Delivers output for at most `time`. Returns true if the call has ended, so wait() will not block.
    bool wait_for(Duration time);

    /// Whether the call has ended, though output may still be undelivered. Any thread may ask.
    [[nodiscard]] bool has_ended() const;

    /// Kills the program. The outcome is `cancelled` unless it had already ended.
    void cancel();

    /// Writes to the standard input of a job with keep_input_open. Blocks while the program is not reading.
    /// Returns false once the program has ended.
    bool write(std::string_view input);

    /// Writes as much as there is room for, and returns the count. Never blocks. Once the program has ended,
    /// all is dropped and counted. on_progress reports when there is room again.
    [[nodiscard]] std::size_t try_write(std::string_view input);

    /// Whether write() would return without blocking. on_progress reports when this becomes true.
    [[nodiscard]] bool can_write() const;
    void close_input();

    /// Sends a signal to the program, once it has started.
    void signal(int number);
    void resize(Terminal size);

    /// For event loops: `wake` is called, on any thread, when wait_for has something to do. It must
    /// return at once and must not use this Call.
    void on_progress(std::function<void()> wake);

private:
    friend class Results;
    friend class Sandbox;
    friend class host::Dispatcher;

    Call(std::shared_ptr<host::CallChannel> channel, OutputCallback on_stdout, OutputCallback on_stderr,
         ViolationCallback on_violation = nullptr, OutputCallback on_tool_call = nullptr);
    void tell_violations();
    std::shared_ptr<host::CallChannel> channel_;
    OutputCallback on_stdout_;
    OutputCallback on_stderr_;
    std::shared_ptr<ViolationCallback> on_violation_;
    OutputCallback on_tool_call_;
};

}  // namespace agentbox
