#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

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

    /// `stdout_bytes` is how much the step has printed so far. Returns what to send to the interpreter.
    std::string read(std::string_view bytes, std::uint64_t stdout_bytes);

private:
    [[nodiscard]] std::uint64_t room_for(std::string_view kind) const;
    void accept(protocol::NamedFrame frame);
    /// Each returns false if there is no room left for displays.
    bool begin_display(const protocol::NamedFrame& frame);
    bool add_form(const protocol::NamedFrame& frame);
    bool charge(std::uint64_t size);

    Result& result_;
    std::uint64_t most_text_;
    std::function<void(std::string)> on_tool_call_;
    protocol::NamedFrameReader frames_;
    bool is_garbled_ = false;
    std::uint64_t display_room_ = bounds::displays.bytes;
    std::vector<std::uint64_t> display_charges_;  ///< The room that each display has taken.
    std::map<std::string, std::size_t> display_ids_;
    std::optional<std::size_t> current_display_;  ///< The one that forms are for.
    std::size_t tool_calls_ = 0;
    std::uint64_t stdout_bytes_ = 0;
    std::size_t waits_ = 0;
};

}  // namespace agentbox::host
