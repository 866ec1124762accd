#include "host/session/report_reader.hpp"

#include <algorithm>

#include "base/protocol/wire.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

constexpr std::uint64_t least_display_charge = 1024;  // An empty display takes memory too.
constexpr std::uint64_t longest_name = 200;

}  // namespace

ReportReader::ReportReader(Result& result, const Limits& limits,
                           std::function<void(std::string)> on_tool_call)
    : result_{result},
      most_text_{std::min(limits.output.value_or(bounds::displays), bounds::displays).bytes},
      on_tool_call_{std::move(on_tool_call)},
      frames_{[this](std::string_view kind, std::uint64_t /*size*/) { return room_for(kind); }} {}

void ReportReader::read(std::string_view bytes) {
    try {
        while (auto frame = is_garbled_ ? std::nullopt : frames_.take(bytes)) accept(std::move(*frame));
    } catch (const protocol::ProtocolError&) {
        is_garbled_ = true;
    }
    if (is_garbled_) result_.truncated = true;
}

std::uint64_t ReportReader::room_for(std::string_view kind) const {
    if (kind == "tool") return bounds::tool_message.bytes + longest_name;
    return kind == "form" ? display_room_ : most_text_;
}

void ReportReader::accept(protocol::NamedFrame frame) {
    auto& [kind, content, is_cut] = frame;
    if (kind == "tool") {
        is_garbled_ = is_cut || ++tool_calls_ > bounds::tool_calls;
        if (!is_garbled_) on_tool_call_(std::move(content));
    } else if (kind == "display" || kind == "form") {
        is_cut = !add_display_part(frame);
        if (is_cut) display_room_ = 0;  // A later form must not be added to an earlier display.
    } else if (kind == "value") {
        result_.value = sys::to_valid_utf8(content);
    } else {
        auto& error = result_.error ? *result_.error : result_.error.emplace();
        if (kind == "name") error.name = sys::escape_controls(content.substr(0, longest_name));
        if (kind == "message") error.message = sys::to_valid_utf8(content);
        if (kind == "traceback") error.traceback = sys::to_valid_utf8(content);
    }
    if (is_cut) result_.truncated = true;
}

bool ReportReader::add_display_part(const protocol::NamedFrame& frame) {
    const auto charge = std::max<std::uint64_t>(frame.content.size(), least_display_charge);
    if (frame.is_cut || charge > display_room_) return false;
    display_room_ -= charge;
    if (frame.kind == "display") {
        result_.displays.emplace_back();
        return true;
    }
    const auto type_end = std::min<std::size_t>(frame.content.find('\0'), longest_name);
    if (result_.displays.empty() || type_end >= frame.content.size()) return false;
    result_.displays.back()[sys::escape_controls(frame.content.substr(0, type_end))] =
        frame.content.substr(type_end + 1);
    return true;
}

}  // namespace agentbox::host
