#include "host/remote/remote_run.hpp"

#include <array>

#include "base/protocol/named_frame.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

using protocol::named_frame;

constexpr auto longest_silence = std::chrono::minutes{1};  // A server sends a frame every few seconds.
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

sys::Fd RemoteClient::connect() {
    auto [ours, theirs] = sys::make_socket_pair();
    hand_over(protocol::OpenConnection{}, protocol::descriptor_list(std::move(theirs)));
    return std::move(ours);
}

RemoteRun::RemoteRun(RemoteClient& client, const jobs::CheckedJob& job, RemoteRequest request,
                     CallChannel& caller, ViolationCollector& violations)
    : url_{client.url},
      job_{job},
      request_{std::move(request)},
      caller_{caller},
      violations_{violations},
      socket_{client.connect()},
      unsent_{named_frame(request_.action, request_.session)},
      builder_{job.limits},
      report_{builder_.result, job.limits, [this](std::string call) {
                  if (request_.takes_tool_calls)
                      caller_.deliver(OutputChunk{OutputChunk::tool_call, std::move(call)});
              }} {}

RemoteRun::~RemoteRun() {
    ::shutdown(socket_.get(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
}

std::optional<Result> RemoteRun::advance() try {
    if (caller_.cancelled() && !cancel_deadline_) {
        if (!is_admitted_) return cancelled_result();  // The server has not been sent the job.
        unsent_ += named_frame("cancel");
        cancel_deadline_ = sys::Clock::now() + time_to_cancel;
    }
    if (std::exchange(is_readable_, false) && receive()) return std::move(builder_.result);
    const auto now = sys::Clock::now();
    if (cancel_deadline_ && now >= *cancel_deadline_) return cancelled_result();
    if (now >= last_received_ + longest_silence) throw HostError{"it has stopped answering"};
    send();
    return std::nullopt;
} catch (const HostError& error) {
    throw HostError{sys::format("the server at {}: {}", url_, error.what())};
}

void RemoteRun::watch(sys::PollSet& events) {
    // While the caller has no room for output, the server is not read, and its silence does not count.
    const bool is_receiving = cancel_deadline_ || caller_.has_room_for_output();
    if (!is_receiving) last_received_ = sys::Clock::time_point::max() - longest_silence;
    if (is_receiving) last_received_ = std::min(last_received_, sys::Clock::now());
    if (const int wanted = (is_receiving ? POLLIN : 0) | (unsent_.empty() ? 0 : POLLOUT))
        events.watch(socket_.get(), wanted, [this, is_receiving] { is_readable_ = is_receiving; });
    if (is_receiving) events.wake_at(last_received_ + longest_silence);
    events.wake_at(cancel_deadline_);
}

bool RemoteRun::receive() {
    std::array<char, 4 * protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (count <= 0)
        throw HostError{is_admitted_ ? "the connection was lost, and the code may have run"
                                     : "the connection was lost before the code was sent"};
    last_received_ = sys::Clock::now();
    std::string_view bytes{buffer.data(), static_cast<std::size_t>(count)};
    while (auto frame = builder_.take_frame(bytes)) {
        if (accept(std::move(*frame))) return true;
    }
    return false;
}

bool RemoteRun::accept(protocol::NamedFrame frame) {
    auto& [kind, content, is_cut] = frame;
    if (kind == "policy_error" && cancel_deadline_) {  // The cancellation cut its input short.
        builder_.result = cancelled_result();
        return true;
    }
    if (kind == "policy_error") throw PolicyError{remote::one_line(content)};
    if (kind == "host_error") throw HostError{remote::one_line(content)};
    if (kind == "ready") {
        if (!std::exchange(is_admitted_, true))
            unsent_ += std::exchange(request_.frames, {}) + named_frame("start");
        input_credit_ = input_window;
    } else if (kind == "taken") {
        const auto taken = std::min<std::uint64_t>(sys::leading_number(content).value_or(0), input_window);
        input_credit_ = std::min(input_credit_ + taken, input_window);
    } else if (kind == "session") {
        if (request_.on_session_opened) request_.on_session_opened(remote::one_line(content));
    } else if (kind == "stdout" || kind == "stderr") {
        stream(kind == "stdout" ? OutputChunk::out : OutputChunk::err, std::move(content));
    } else if (kind == "report") {
        report_.read(content, 0);  // The server's result has the displays' offsets.
    } else if (kind == "violation") {
        violations_.add(remote::read_violation(content));
    } else if (kind == "request") {
        if (++network_requests_ <= bounds::requests) violations_.add(remote::read_request(content));
    } else if (kind != "beat") {
        return builder_.add(std::move(frame));
    }
    return false;
}

/// A call that is being cancelled is read even if its caller lags, so output that does not fit is dropped.
void RemoteRun::stream(OutputChunk::Stream stream, std::string bytes) {
    if ((stream == OutputChunk::out ? job_.streams_stdout : job_.streams_stderr) &&
        (!cancel_deadline_ || caller_.has_room_for_output()))
        caller_.deliver(OutputChunk{stream, std::move(bytes)});
}

void RemoteRun::send() {
    // The server starts the program only once it has the whole input, so signals and replies wait for that.
    if (is_admitted_ && caller_.whole_input_size() == 0) {
        const auto [replies, messages] = caller_.take_controls();
        if (!replies.empty() && unsent_.size() - sent_ > CallChannel::most_unread_replies)
            throw HostError{"it calls tools without reading their results"};
        unsent_ += replies;
        for (const auto& message : messages) unsent_ += control_frame(message);
    }
    while (is_admitted_ && !input_ended_ && unsent_.size() - sent_ < most_unsent_to_server) {
        const auto piece = caller_.take_input(std::min(input_credit_, 4 * protocol::chunk_size));
        if (!piece.bytes.empty()) unsent_ += named_frame("input", piece.bytes);
        if (piece.is_last) unsent_ += named_frame("end");
        input_credit_ -= piece.bytes.size();
        input_ended_ = piece.is_last;
        if (piece.bytes.empty()) break;
    }
    if (unsent_.empty()) return;
    const auto rest = std::string_view{unsent_}.substr(sent_);
    const auto count = ::send(socket_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count < 0 && errno != EPIPE && errno != ECONNRESET)
        throw HostError{sys::format("cannot send to the server: {}", sys::error_text(errno))};
    sent_ += count < 0 ? rest.size() : static_cast<std::size_t>(count);  // receive() reports a lost server.
    if (sent_ >= unsent_.size() / 2) unsent_.erase(0, std::exchange(sent_, 0));
}

}  // namespace agentbox::host
