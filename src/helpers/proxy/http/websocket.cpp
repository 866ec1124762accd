#include "helpers/proxy/http/websocket.hpp"

#include <sys/random.h>

#include <utility>

#include "base/sys/check.hpp"
#include "helpers/proxy/http/reader.hpp"

namespace agentbox::egress {
namespace {

constexpr unsigned continuation = 0;
constexpr unsigned last_data = 2;
constexpr unsigned first_control = 8;
constexpr unsigned last_control = 10;
constexpr unsigned final_bit = 0x80;
constexpr unsigned masked_bit = 0x80;
constexpr unsigned longest_short = 125;  // 126 and 127 say that 2 and 8 bytes of size follow.

std::size_t size_bytes_for(unsigned short_size) {
    if (short_size <= longest_short) return 0;
    return short_size == longest_short + 1 ? 2 : 8;
}

void apply_key(std::string& payload, const std::array<char, 4>& key, std::uint64_t offset) {
    for (char& byte : payload) byte = static_cast<char>(byte ^ key[offset++ % key.size()]);
}

}  // namespace

std::optional<FrameFilter::Frame> FrameFilter::read_header() {
    const auto byte = [this](std::size_t at) -> unsigned { return static_cast<unsigned char>(header_[at]); };
    if (header_.size() < 2) return std::nullopt;
    Frame frame{.opcode = byte(0) & ~final_bit, .is_final = (byte(0) & final_bit) != 0};
    const auto size_bytes = size_bytes_for(byte(1) & ~masked_bit);
    if (((byte(1) & masked_bit) != 0) != from_client_) throw Malformed{"a WebSocket frame is masked wrongly"};
    if (header_.size() < 2 + size_bytes + (from_client_ ? frame.key.size() : 0)) return std::nullopt;
    if (size_bytes == 0) frame.size = byte(1) & ~masked_bit;
    for (std::size_t at = 0; at < size_bytes; ++at) frame.size = (frame.size << 8U) | byte(2 + at);
    header_.copy(frame.key.data(), frame.key.size(), 2 + size_bytes);
    header_.clear();

    const bool is_control = frame.opcode >= first_control && frame.opcode <= last_control;
    const bool is_in_turn = frame.opcode <= last_data && (frame.opcode == continuation) == in_message_;
    if (is_control ? !frame.is_final || frame.size > longest_short : !is_in_turn)
        throw Malformed{"a WebSocket frame is out of turn, or uses an extension"};
    if (!is_control && !std::exchange(in_message_, !frame.is_final)) opcode_to_send_ = frame.opcode;
    return frame;
}

std::string FrameFilter::pass(std::string_view bytes) {
    std::string out;
    while (!bytes.empty()) {
        if (!frame_) {
            header_ += bytes.front();
            bytes.remove_prefix(1);
            frame_ = read_header();
        }
        if (!frame_) continue;
        auto& frame = *frame_;
        const auto piece = bytes.substr(0, frame.size - frame.taken);
        bytes.remove_prefix(piece.size());
        take_payload(frame, std::string{piece}, out);
        if (frame.taken == frame.size) frame_.reset();
    }
    return out;
}

void FrameFilter::take_payload(Frame& frame, std::string piece, std::string& out) {
    if (from_client_) apply_key(piece, frame.key, frame.taken);
    frame.taken += piece.size();
    const bool ends = frame.is_final && frame.taken == frame.size;
    if (frame.opcode >= first_control) {
        control_ += piece;
        if (ends) write(frame.opcode, true, controls_(std::exchange(control_, {}), true), out);
        return;
    }
    message_ += messages_(piece, ends);
    if (ends || message_.size() > largest_unsplit_)
        write(std::exchange(opcode_to_send_, continuation), ends, std::exchange(message_, {}), out);
}

void FrameFilter::write(unsigned opcode, bool is_final, std::string payload, std::string& out) const {
    const std::uint64_t size = payload.size();
    const unsigned short_size = size <= longest_short ? size : longest_short + (size <= 0xFFFF ? 1 : 2);
    out += static_cast<char>(opcode | (is_final ? final_bit : 0));
    out += static_cast<char>(short_size | (from_client_ ? masked_bit : 0));
    for (auto left = size_bytes_for(short_size); left-- > 0;) out += static_cast<char>(size >> (8 * left));
    if (from_client_) {  // Use a new masking key, or the program could choose the bytes on the wire.
        std::array<char, 4> key{};
        sys::check(::getrandom(key.data(), key.size(), 0), "draw a WebSocket's mask");
        apply_key(payload, key, 0);
        out.append(key.data(), key.size());
    }
    out += payload;
}

}  // namespace agentbox::egress
