#pragma once

#include <functional>
#include <string>

#include <agentbox/job.hpp>
#include <agentbox/result.hpp>

#include "base/protocol/named_frame.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::host {

/// Reads what a session's interpreter reports of one step: its value, error, displays and tool calls.
/// kernel.py lists the frames. The code can write to that stream too, so a fault in it only makes the result
/// `truncated`.
class ReportReader {
public:
    /// `on_tool_call` gets the tool's name, a NUL and its arguments.
    ReportReader(Result& result, const Limits& limits, std::function<void(std::string)> on_tool_call);
    ~ReportReader() = default;
    AGENTBOX_IMMOVABLE(ReportReader);

    void read(std::string_view bytes);

private:
    [[nodiscard]] std::uint64_t room_for(std::string_view kind) const;
    void accept(protocol::NamedFrame frame);
    /// Returns false if the part exceeds the room left for displays.
    bool add_display_part(const protocol::NamedFrame& frame);

    Result& result_;
    std::uint64_t most_text_;
    std::function<void(std::string)> on_tool_call_;
    protocol::NamedFrameReader frames_;
    bool is_garbled_ = false;
    std::uint64_t display_room_ = bounds::displays.bytes;
    std::size_t tool_calls_ = 0;
};

}  // namespace agentbox::host
