#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <agentbox/result.hpp>

// What agentbox serve says to a client. A cell may have taken the server over, so nothing here trusts it.
// Each throws HostError for what is malformed or too large.
namespace agentbox::remote {

struct Frame {
    std::string kind;
    std::string content;
};

class FrameReader {
public:
    void add(std::string_view bytes) { unread_ += bytes; }

    /// Nothing until a whole one has come.
    std::optional<Frame> next(std::uint64_t most_bytes);

private:
    std::string unread_;
    std::size_t taken_ = 0;
};

Violation read_violation(std::string_view json);
NetworkRequest read_request(std::string_view json);

/// Gathers the frames that make up a result.
class ResultBuilder {
public:
    explicit ResultBuilder(const Limits& limits);

    /// The most that the next frame may hold.
    [[nodiscard]] std::uint64_t room() const { return room_; }

    /// True for the last.
    bool add(Frame frame);

    Result result;

private:
    void add_verdict(std::string_view json);

    std::uint64_t room_;
};

/// One bounded line with no control characters.
std::string one_line(std::string_view text);

}  // namespace agentbox::remote
