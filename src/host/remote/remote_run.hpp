#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/launcher/helper_process.hpp"
#include "base/protocol/remote_client_messages.hpp"
#include "base/sys/immovable.hpp"
#include "host/remote/reply.hpp"
#include "host/scheduler/violation_collector.hpp"
#include "host/session/report_reader.hpp"
#include "model/job/checks.hpp"

namespace agentbox::host {

/// The helper that makes connections to one server. It keeps TLS and WebSockets out of the caller's process.
class RemoteClient : public launcher::ResidentHelper<protocol::ToRemoteClient, protocol::FromRemoteClient> {
public:
    explicit RemoteClient(const protocol::Server& server)
        : ResidentHelper{"agentbox-remote", server, "OpenSSL 3"}, url{server.url} {}

    /// Returns a socket that is relayed to the server. If connecting fails, a frame on it says why.
    sys::Fd connect();

    const std::string url;
};

struct RemoteRequest {
    std::string action{};
    std::string frames{};
    std::string session{};  ///< The server's name for the session of a step, or for the trunk of a branch.
    bool takes_tool_calls = false;
    std::function<void(std::string name)> on_session_opened{};
};

/// One request to a server, over its own connection. Closing the connection ends the request on the server.
class RemoteRun {
public:
    /// The references must outlive it.
    RemoteRun(RemoteClient& client, const jobs::CheckedJob& job, RemoteRequest request, CallChannel& caller,
              ViolationCollector& violations);
    ~RemoteRun();
    AGENTBOX_IMMOVABLE(RemoteRun);

    /// Does all that can be done without waiting, and returns the result once there is one.
    std::optional<Result> advance();
    void watch(sys::PollSet& events);

private:
    // These two return true once the result is complete.
    bool receive();
    bool accept(protocol::NamedFrame frame);
    void stream(OutputChunk::Stream stream, std::string bytes);
    void send();

    std::string url_;
    const jobs::CheckedJob& job_;
    RemoteRequest request_;
    CallChannel& caller_;
    ViolationCollector& violations_;
    sys::Fd socket_;
    std::string unsent_;
    std::size_t sent_ = 0;
    remote::ResultBuilder builder_;
    ReportReader report_;
    std::size_t input_credit_ = 0;
    std::size_t network_requests_ = 0;
    bool is_admitted_ = false;  ///< The server has room for the request, and has asked for its frames.
    bool input_ended_ = false;
    bool is_readable_ = false;
    sys::Clock::time_point last_received_ = sys::Clock::now();
    std::optional<sys::Clock::time_point> cancel_deadline_;
};

}  // namespace agentbox::host
