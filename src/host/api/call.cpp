#include <agentbox/call.hpp>

#include <algorithm>
#include <csignal>

#include <agentbox/error.hpp>

#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/work_queue.hpp"

namespace agentbox {
namespace {

host::CallChannel& existing(const std::shared_ptr<host::CallChannel>& channel) {
    if (!channel) throw PolicyError{"this Call has been moved from"};
    return *channel;
}

}  // namespace

Call::Call(std::shared_ptr<host::CallChannel> channel, OutputCallback on_stdout, OutputCallback on_stderr,
           ViolationCallback on_violation, OutputCallback on_tool_call)
    : channel_{std::move(channel)},
      on_stdout_{std::move(on_stdout)},
      on_stderr_{std::move(on_stderr)},
      on_violation_{std::make_shared<ViolationCallback>(std::move(on_violation))},
      on_tool_call_{std::move(on_tool_call)} {}

Call& Call::operator=(Call&& other) noexcept {
    if (this == &other) return *this;
    cancel();
    channel_ = std::move(other.channel_);
    on_stdout_ = std::move(other.on_stdout_);
    on_stderr_ = std::move(other.on_stderr_);
    on_violation_ = std::move(other.on_violation_);
    on_tool_call_ = std::move(other.on_tool_call_);
    return *this;
}

Call::~Call() {
    cancel();
}

Result Call::wait(const std::stop_token& stop) {
    const std::stop_callback cancel_on_stop{stop, [this] { cancel(); }};
    while (!wait_for(Duration::max())) {
    }
    return channel_->take_result();
}

bool Call::wait_for(Duration time) {
    const auto deadline = sys::Clock::now() + std::min<Duration>(time, std::chrono::days{365});
    while (true) {
        const auto progress = existing(channel_).await_progress(deadline);
        try {
            for (const auto& [stream, bytes] : progress.output) {
                if (stream == host::OutputChunk::tool_call) {
                    if (!progress.ended) on_tool_call_(bytes);  // An ended call cannot receive the answer.
                } else {
                    (stream == host::OutputChunk::err ? on_stderr_ : on_stdout_)(bytes);
                }
            }
            if (progress.has_violations) tell_violations();
        } catch (...) {
            cancel();
            throw;
        }
        if (progress.ended || sys::Clock::now() >= deadline) return progress.ended;
    }
}

void Call::tell_violations() {
    for (auto& violation : channel_->take_violations())
        host::call_back([tell = on_violation_, violation = std::move(violation)] { (*tell)(violation); });
}

bool Call::has_ended() const {
    return existing(channel_).has_ended();
}

void Call::cancel() {
    if (channel_) channel_->cancel();
}

bool Call::write(std::string_view input) {
    return existing(channel_).write(input);
}

std::size_t Call::try_write(std::string_view input) {
    return existing(channel_).try_write(input);
}

bool Call::can_write() const {
    return existing(channel_).can_write();
}

void Call::close_input() {
    existing(channel_).close_input();
}

void Call::signal(int number) {
    if (number < 1 || number > SIGRTMAX)
        throw PolicyError{"signal: there is none with the number " + std::to_string(number)};
    existing(channel_).send(protocol::Signal{number});
}

void Call::resize(Terminal size) {
    existing(channel_).send(protocol::WindowSize{size.rows, size.columns});
}

void Call::on_progress(std::function<void()> wake) {
    existing(channel_).on_progress(std::move(wake));
}

}  // namespace agentbox
