#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// The framing for the peers that are written in Python: a session's interpreter, and agentbox serve. A frame
// is the line "KIND SIZE", and then SIZE bytes. bindings/python/agentbox/_frames.py is the same codec in
// Python.
namespace agentbox::protocol {

std::string named_frame(std::string_view kind, std::string_view content = {});

struct NamedFrame {
    std::string kind;
    std::string content;
    bool is_cut = false;  ///< The reader was told to keep only the start of the content.
};

/// Finds the frames in a stream that arrives in pieces, from a peer that may be hostile.
class NamedFrameReader {
public:
    /// Says how many bytes to keep of a frame whose heading has just come. It may throw to refuse the frame.
    using Room = std::function<std::uint64_t(std::string_view kind, std::uint64_t size)>;

    explicit NamedFrameReader(Room room) : room_{std::move(room)} {}

    /// Takes bytes off the front of `bytes` until a frame is complete. Throws ProtocolError for a bad
    /// heading.
    std::optional<NamedFrame> take(std::string_view& bytes);

private:
    bool take_heading(std::string_view& bytes);

    Room room_;
    std::string heading_;
    std::optional<NamedFrame> frame_;  ///< From the end of its heading.
    std::uint64_t bytes_to_come_ = 0;
    std::uint64_t bytes_to_keep_ = 0;
};

}  // namespace agentbox::protocol
