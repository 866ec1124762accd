#include "model/result/traceback_text.hpp"

#include <algorithm>
#include <array>

#include "base/sys/format.hpp"

namespace agentbox::results {
namespace {

constexpr std::string_view frame_start = "  File \"";
constexpr auto library_signs =
    std::to_array<std::string_view>({"/lib/python", "-packages/", ".pyx\"", ".pxi\"", "\"<frozen "});

std::string_view take_line(std::string_view& text) {
    const auto line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    return line;
}

bool is_at_library_frame(std::string_view text) {
    if (!text.starts_with(frame_start)) return false;
    const auto line = take_line(text);
    return std::ranges::any_of(library_signs,
                               [&](auto sign) { return line.find(sign) != std::string_view::npos; });
}

/// A frame is its first line and the source that is indented below it.
std::string_view take_frame(std::string_view& text) {
    const auto start = text;
    take_line(text);
    while (text.starts_with("    ")) take_line(text);
    return start.substr(0, start.size() - text.size());
}

}  // namespace

std::string without_library_frames(std::string_view text) {
    std::string brief;
    while (!text.empty()) {
        std::string_view last_frame;
        std::size_t frames = 0;
        for (; is_at_library_frame(text); ++frames) last_frame = take_frame(text);
        if (frames > 1) brief += sys::format("  [... {} of a library's frames left out ...]\n", frames - 1);
        brief += frames > 0 ? last_frame : take_line(text);
    }
    return brief;
}

}  // namespace agentbox::results
