#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <agentbox/result.hpp>

namespace agentbox::host {

/// Reads the named frames that an interpreter reports, whose kinds kernel.py lists. The code can write to
/// that stream too, so whatever is wrong with it only makes the result `truncated`.
class ReportReader {
public:
    /// `on_tool_call` gets the tool's name, a NUL and its arguments.
    ReportReader(Result& result, std::uint64_t most_text, std::function<void(std::string)> on_tool_call)
        : result_{result}, most_text_{most_text}, on_tool_call_{std::move(on_tool_call)} {}

    void read(std::string_view bytes);

private:
    void begin_frame();
    void end_frame();

    Result& result_;
    std::uint64_t most_text_;
    std::function<void(std::string)> on_tool_call_;
    std::string heading_;
    std::string kind_;
    std::string content_;
    std::uint64_t owed_ = 0;
    std::uint64_t kept_ = 0;
    bool is_cut_ = false;
    bool is_garbled_ = false;
    std::uint64_t display_room_ = bounds::displays.bytes;
    std::size_t tool_calls_ = 0;
};

}  // namespace agentbox::host
