#include "host/remote/remote_run.hpp"

#include <array>

#include "base/protocol/named_frame.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"
#include "host/session/session_state.hpp"
#include "model/job/grading.hpp"

namespace agentbox::host {
namespace {

using protocol::named_frame;

constexpr auto longest_silence = std::chrono::minutes{1};  // A server speaks every few seconds.
constexpr auto time_to_cancel = std::chrono::seconds{5};
constexpr std::size_t input_window = mebibytes(1).bytes;
constexpr std::size_t most_unsent_to_server = mebibytes(4).bytes;

std::string control_frame(const protocol::ToCell& message) {
    if (const auto* signal = std::get_if<protocol::Signal>(&message))
        return named_frame("signal", std::to_string(signal->number));
    const auto& size = std::get<protocol::WindowSize>(message);
    return named_frame("resize", sys::format("{} {}", size.rows, size.columns));
}

}  // namespace

RemoteRun::RemoteRun(RemoteClient& dialer, const Task& task, RemoteRequest request, CallChannel& exchange,
                     ViolationCollector& witness)
    : url_{dialer.url},
      task_{task},
      exchange_{exchange},
      witness_{witness},
      line_{dialer.dial()},
      request_{std::move(request.frames) + named_frame("start")},
      unsent_{named_frame(request.action, task.is_step() ? task.occupancy->remote_name() : request.trunk)},
      builder_{task.limits},
      report_{builder_.result, task.limits.output.value_or(bounds::displays).bytes, [this](std::string call) {
                  if (task_.steps.front().start.action == protocol::Action::python)
                      exchange_.deliver(CallChannel::Chunk{CallChannel::Chunk::tool_call, std::move(call)});
              }} {}

RemoteRun::~RemoteRun() {
    ::shutdown(line_.get(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
}

std::optional<Result> RemoteRun::advance() try {
    if (exchange_.cancelled() && !cancel_deadline_) {
        if (!is_admitted_) return cancelled_result();  // It has not been given the job.
        unsent_ += named_frame("cancel");
        cancel_deadline_ = sys::Clock::now() + time_to_cancel;
    }
    if (std::exchange(has_news_, false) && hear()) return conclude();
    const auto now = sys::Clock::now();
    if (cancel_deadline_ && now >= *cancel_deadline_) return cancelled_result();
    if (now >= last_heard_ + longest_silence) throw HostError{"it has stopped answering"};
    speak();
    return std::nullopt;
} catch (const HostError& error) {
    throw HostError{sys::format("the server at {}: {}", url_, error.what())};
}

void RemoteRun::watch(sys::PollSet& events) {
    const bool hears = listens();
    if (!hears) last_heard_ = sys::Clock::time_point::max() - longest_silence;
    if (hears) last_heard_ = std::min(last_heard_, sys::Clock::now());
    if (const int wanted = (hears ? POLLIN : 0) | (unsent_.empty() ? 0 : POLLOUT))
        events.watch(line_.get(), wanted, [this, hears] { has_news_ = hears; });
    if (hears) events.wake_at(last_heard_ + longest_silence);
    events.wake_at(cancel_deadline_);
}

bool RemoteRun::hear() {
    std::array<char, 4 * protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto count = ::recv(line_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (count <= 0)
        throw HostError{is_admitted_ ? "the connection was lost, and the code may have run"
                                     : "the connection was lost before the code was sent"};
    last_heard_ = sys::Clock::now();
    frames_.add({buffer.data(), static_cast<std::size_t>(count)});
    while (auto frame = frames_.next(builder_.room())) {
        if (accept(std::move(*frame))) return true;
    }
    return false;
}

bool RemoteRun::accept(remote::Frame frame) {
    auto& [kind, content] = frame;
    if (kind == "policy_error" && cancel_deadline_) {  // It was cancelled before it had all the input.
        builder_.result = cancelled_result();
        return true;
    }
    if (kind == "policy_error") throw PolicyError{remote::one_line(content)};
    if (kind == "host_error") throw HostError{remote::one_line(content)};
    if (kind == "ready") {
        if (!std::exchange(is_admitted_, true)) unsent_ += std::exchange(request_, {});
        input_credit_ = input_window;
    } else if (kind == "taken") {
        const auto taken = std::min<std::uint64_t>(sys::leading_number(content).value_or(0), input_window);
        input_credit_ = std::min(input_credit_ + taken, input_window);
    } else if (kind == "session") {
        if (task_.is_session()) task_.occupancy->move_in(remote::one_line(content));
    } else if (kind == "stdout" || kind == "stderr") {
        stream(kind == "stdout" ? CallChannel::Chunk::out : CallChannel::Chunk::err, std::move(content));
    } else if (kind == "report") {
        report_.read(content);
    } else if (kind == "violation") {
        witness_.see(remote::read_violation(content));
    } else if (kind == "request") {
        if (++requests_ <= bounds::requests) witness_.see(remote::read_request(content));
    } else if (kind != "beat") {
        return builder_.add(std::move(frame));
    }
    return false;
}

/// A call that is being cancelled is heard whether or not its caller keeps up.
void RemoteRun::stream(CallChannel::Chunk::Stream stream, std::string bytes) {
    if (task_.streamed.at(stream) && (!cancel_deadline_ || exchange_.has_room_for_output()))
        exchange_.deliver(CallChannel::Chunk{stream, std::move(bytes)});
}

void RemoteRun::speak() {
    if (is_admitted_ &&
        exchange_.whole_input_size() == 0) {  // The server starts the program once it has that.
        const auto [replies, messages] = exchange_.take_controls();
        if (!replies.empty() && unsent_.size() - sent_ > CallChannel::most_unread_replies)
            throw HostError{"it calls tools without reading their results"};
        unsent_ += replies;
        for (const auto& message : messages) unsent_ += control_frame(message);
    }
    while (is_admitted_ && !input_ended_ && unsent_.size() - sent_ < most_unsent_to_server) {
        const auto piece = exchange_.take_input(std::min(input_credit_, 4 * protocol::chunk_size));
        if (!piece.bytes.empty()) unsent_ += named_frame("input", piece.bytes);
        if (piece.is_last) unsent_ += named_frame("end");
        input_credit_ -= piece.bytes.size();
        input_ended_ = piece.is_last;
        if (piece.bytes.empty()) break;
    }
    if (unsent_.empty()) return;
    const auto rest = std::string_view{unsent_}.substr(sent_);
    const auto count = ::send(line_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count < 0 && errno != EPIPE && errno != ECONNRESET)
        throw HostError{sys::format("cannot send to the server: {}", sys::error_text(errno))};
    sent_ += count < 0 ? rest.size() : static_cast<std::size_t>(count);  // If it has gone, hear() tells.
    if (sent_ >= unsent_.size() / 2) unsent_.erase(0, std::exchange(sent_, 0));
}

Result RemoteRun::conclude() {
    Result& result = builder_.result;
    if (task_.expected) result.passed = jobs::passes(result, *task_.expected, task_.compare);
    return std::move(result);
}

}  // namespace agentbox::host
