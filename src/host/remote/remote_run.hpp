#pragma once

#include "host/planning/task.hpp"
#include "host/remote/remote_client.hpp"
#include "host/remote/reply.hpp"
#include "host/scheduler/report_reader.hpp"
#include "host/scheduler/violation_collector.hpp"

namespace agentbox::host {

/// One call, session or step on a server, over a connection of its own. Hanging up ends it there.
class RemoteRun {
public:
    /// The references must outlive it.
    RemoteRun(RemoteClient& dialer, const Task& task, RemoteRequest request, CallChannel& exchange,
              ViolationCollector& witness);
    RemoteRun(const RemoteRun&) = delete;
    RemoteRun& operator=(const RemoteRun&) = delete;
    RemoteRun(RemoteRun&&) = delete;
    RemoteRun& operator=(RemoteRun&&) = delete;
    ~RemoteRun();

    /// Does all that can be done without waiting, and gives the result once there is one.
    std::optional<Result> advance();
    void watch(sys::PollSet& events);

private:
    [[nodiscard]] bool listens() const { return cancel_deadline_ || exchange_.has_room_for_output(); }
    bool hear();
    bool accept(remote::Frame frame);
    void stream(CallChannel::Chunk::Stream stream, std::string bytes);
    void speak();
    Result conclude();

    std::string url_;
    const Task& task_;
    CallChannel& exchange_;
    ViolationCollector& witness_;
    sys::Fd line_;
    std::string request_;
    std::string unsent_;
    std::size_t sent_ = 0;
    remote::FrameReader frames_;
    remote::ResultBuilder builder_;
    ReportReader report_;
    std::size_t input_credit_ = 0;
    std::size_t requests_ = 0;
    bool is_admitted_ = false;
    bool input_ended_ = false;
    bool has_news_ = false;
    sys::Clock::time_point last_heard_ = sys::Clock::now();
    std::optional<sys::Clock::time_point> cancel_deadline_;
};

}  // namespace agentbox::host
