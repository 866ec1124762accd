#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <agentbox/result.hpp>

#include "base/protocol/named_frame.hpp"
#include "base/sys/immovable.hpp"

// Parses the replies of agentbox serve. They are untrusted, since a cell may have compromised the server.
// Each function throws HostError for input that is malformed or too large.
namespace agentbox::remote {

Violation read_violation(std::string_view json);
NetworkRequest read_request(std::string_view json);

/// Gathers the frames that make up a result, within the policy's limits.
class ResultBuilder {
public:
    explicit ResultBuilder(const Limits& limits);
    ~ResultBuilder() = default;
    AGENTBOX_IMMOVABLE(ResultBuilder);

    /// Takes bytes off the front of `bytes` until a frame, of any kind, is complete.
    std::optional<protocol::NamedFrame> take_frame(std::string_view& bytes);

    /// Returns true for the result's last frame.
    bool add(protocol::NamedFrame frame);

    Result result;

private:
    void add_verdict(std::string_view json);

    std::uint64_t room_;
    protocol::NamedFrameReader frames_;
};

/// One bounded line with no control characters.
std::string one_line(std::string_view text);

}  // namespace agentbox::remote
