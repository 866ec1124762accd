#include "host/scheduler/report_reader.hpp"

#include <algorithm>

#include <utility>
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t longest_heading = 40;
constexpr std::uint64_t least_display_charge = 1024;  // An empty display takes memory too.
constexpr std::uint64_t longest_name = 200;

}  // namespace

void ReportReader::read(std::string_view bytes) {
    while (!bytes.empty() && !is_garbled_) {
        if (owed_ > 0) {
            const auto piece = bytes.substr(0, owed_);
            content_ += piece.substr(0, kept_ - content_.size());
            bytes.remove_prefix(piece.size());
            owed_ -= piece.size();
            if (owed_ == 0) end_frame();
            continue;
        }
        heading_ += bytes.front();
        bytes.remove_prefix(1);
        is_garbled_ = heading_.size() > longest_heading;
        if (heading_.ends_with('\n')) begin_frame();
    }
    if (is_garbled_) result_.truncated = true;
}

void ReportReader::begin_frame() {
    const auto heading = std::exchange(heading_, {});
    kind_ = heading.substr(0, heading.find(' '));
    const auto size = sys::leading_number(std::string_view{heading}.substr(kind_.size()));
    is_garbled_ = !size;
    owed_ = size.value_or(0);
    const auto room = kind_ == "tool" ? bounds::tool_message.bytes + longest_name
                                      : std::min(most_text_, bounds::displays.bytes);
    kept_ = std::min(owed_, kind_ == "form" ? display_room_ : room);
    is_cut_ = kept_ < owed_;
    if (owed_ == 0 && !is_garbled_) end_frame();
}

void ReportReader::end_frame() {
    auto content = std::exchange(content_, {});
    if (kind_ == "tool") {
        is_garbled_ = is_cut_ || ++tool_calls_ > bounds::tool_calls;
        if (!is_garbled_) on_tool_call_(std::move(content));
    } else if (kind_ == "display" || kind_ == "form") {
        const auto charge = std::max<std::uint64_t>(content.size(), least_display_charge);
        const auto end = std::min<std::size_t>(content.find('\0'), longest_name);
        is_cut_ = is_cut_ || charge > display_room_ ||
                  (kind_ == "form" && (result_.displays.empty() || end >= content.size()));
        display_room_ = is_cut_ ? 0 : display_room_ - charge;
        if (!is_cut_ && kind_ == "display") result_.displays.emplace_back();
        if (!is_cut_ && kind_ == "form")
            result_.displays.back()[sys::escape_controls(content.substr(0, end))] = content.substr(end + 1);
    } else if (kind_ == "value") {
        result_.value = sys::to_valid_utf8(content);
    } else {
        auto& error = result_.error ? *result_.error : result_.error.emplace();
        if (kind_ == "name") error.name = sys::escape_controls(content.substr(0, longest_name));
        if (kind_ == "message") error.message = sys::to_valid_utf8(content);
        if (kind_ == "traceback") error.traceback = sys::to_valid_utf8(content);
    }
    if (is_cut_) result_.truncated = true;
}

}  // namespace agentbox::host
