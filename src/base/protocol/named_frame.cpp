#include "base/protocol/named_frame.hpp"

#include <algorithm>
#include <utility>

#include "base/protocol/wire.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::protocol {

std::string named_frame(std::string_view kind, std::string_view content) {
    return sys::format("{} {}\n{}", kind, content.size(), content);
}

std::optional<NamedFrame> NamedFrameReader::take(std::string_view& bytes) {
    if (!frame_ && !take_heading(bytes)) return std::nullopt;
    const auto piece = bytes.substr(0, bytes_to_come_);
    if (frame_) frame_->content += piece.substr(0, bytes_to_keep_ - frame_->content.size());
    bytes.remove_prefix(piece.size());
    bytes_to_come_ -= piece.size();
    return bytes_to_come_ == 0 ? std::exchange(frame_, std::nullopt) : std::nullopt;
}

bool NamedFrameReader::take_heading(std::string_view& bytes) {
    constexpr std::size_t longest_heading = 40;
    while (!heading_.ends_with('\n')) {
        if (heading_.size() == longest_heading) throw ProtocolError{"a frame with no heading"};
        if (bytes.empty()) return false;
        heading_ += bytes.front();
        bytes.remove_prefix(1);
    }
    const auto heading = std::exchange(heading_, {});
    auto kind = heading.substr(0, heading.find(' '));
    const auto size = sys::leading_number(std::string_view{heading}.substr(kind.size()));
    if (!size) throw ProtocolError{"a frame with no size"};
    bytes_to_come_ = *size;
    bytes_to_keep_ = std::min(*size, room_(kind, *size));
    frame_ = {std::move(kind), {}, bytes_to_keep_ < *size};
    return true;
}

}  // namespace agentbox::protocol
