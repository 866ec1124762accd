#include "host/session/report_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/protocol/wire.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

constexpr std::uint64_t least_display_charge = 1024;  // An empty display takes memory too.
constexpr std::uint64_t longest_name = 200;
constexpr std::size_t most_waits = 1000;  // As in kernel.py. Answers that nobody reads must not pile up.

}  // namespace

ReportReader::ReportReader(Result& result, const Limits& limits,
                           std::function<void(std::string)> on_tool_call)
    : result_{result},
      most_text_{std::min(limits.output.value_or(bounds::displays), bounds::displays).bytes},
      on_tool_call_{std::move(on_tool_call)},
      frames_{[this](std::string_view kind, std::uint64_t /*size*/) { return room_for(kind); }} {}

std::string ReportReader::read(std::string_view bytes, std::uint64_t stdout_bytes) {
    stdout_bytes_ = stdout_bytes;
    const auto waits_before = waits_;
    try {
        while (auto frame = is_garbled_ ? std::nullopt : frames_.take(bytes)) accept(std::move(*frame));
    } catch (const protocol::ProtocolError&) {
        is_garbled_ = true;
    }
    if (is_garbled_) result_.truncated = true;
    return waits_ > waits_before ? protocol::named_frame("seen", "") : "";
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
    } else if (kind == "display" || kind == "update") {
        current_display_.reset();  // A later form must not be added to an earlier display.
        is_cut = !begin_display(frame);
    } else if (kind == "form") {
        is_cut = !add_form(frame);
    } else if (kind == "wait") {
        waits_ = std::min(waits_ + 1, most_waits);
    } else if (kind == "clear") {
        result_.display_offsets.clear();
        result_.displays.clear();
        display_charges_.clear();
        display_ids_.clear();
        current_display_.reset();
        display_room_ = bounds::displays.bytes;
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

bool ReportReader::charge(std::uint64_t size) {
    size = std::max(size, least_display_charge);
    if (!current_display_ || size > display_room_) return false;
    display_room_ -= size;
    display_charges_.at(*current_display_) += size;
    return true;
}

/// An update takes the place of the step's last display with that id.
bool ReportReader::begin_display(const protocol::NamedFrame& frame) {
    const auto id = frame.content.substr(0, longest_name);
    if (const auto known = display_ids_.find(id); frame.kind == "update" && known != display_ids_.end()) {
        current_display_ = known->second;
        display_room_ += std::exchange(display_charges_.at(known->second), 0);
        result_.displays.at(known->second).clear();
    } else if (display_room_ >= least_display_charge) {
        current_display_ = display_ids_[id] = result_.displays.size();
        result_.displays.emplace_back();
        result_.display_offsets.push_back(stdout_bytes_);
        display_charges_.push_back(0);
    }
    return charge(0);
}

bool ReportReader::add_form(const protocol::NamedFrame& frame) {
    const auto type_end = std::min<std::size_t>(frame.content.find('\0'), longest_name);
    if (!current_display_ || frame.is_cut || type_end >= frame.content.size()) return false;
    const auto index = *current_display_;
    if (!charge(frame.content.size())) return false;
    result_.displays.at(index)[sys::escape_controls(frame.content.substr(0, type_end))] =
        frame.content.substr(type_end + 1);
    return true;
}

}  // namespace agentbox::host
