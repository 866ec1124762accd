#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace agentbox::egress {

/// Passes one direction of a WebSocket (RFC 6455) through a filter, in constant memory, and frames it anew.
/// A message of up to `largest_unsplit` bytes leaves as one frame.
class FrameFilter {
public:
    /// Returns the bytes that may go on, which at a message's end must be all that remain. It may throw.
    using Filter = std::function<std::string(std::string_view piece, bool ends)>;

    /// Control frames can come amid a message, so they have a filter of their own.
    FrameFilter(bool from_client, std::size_t largest_unsplit, Filter messages, Filter controls)
        : from_client_{from_client},
          largest_unsplit_{largest_unsplit},
          messages_{std::move(messages)},
          controls_{std::move(controls)} {}

    /// Throws Malformed.
    std::string pass(std::string_view bytes);

private:
    struct Frame {
        unsigned opcode = 0;
        bool is_final = false;
        std::uint64_t size = 0;
        std::uint64_t taken = 0;
        std::array<char, 4> key{};
    };

    std::optional<Frame> read_header();
    void take_payload(Frame& frame, std::string piece, std::string& out);
    void write(unsigned opcode, bool is_final, std::string payload, std::string& out) const;

    bool from_client_;
    std::size_t largest_unsplit_;
    Filter messages_;
    Filter controls_;
    std::string header_;
    std::optional<Frame> frame_;
    bool in_message_ = false;
    unsigned opcode_to_send_ = 0;
    std::string message_;
    std::string control_;
};

}  // namespace agentbox::egress
