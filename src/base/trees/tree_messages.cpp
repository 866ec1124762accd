#include "base/trees/tree_messages.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/protocol/channel.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"

namespace agentbox::trees {
namespace {

using FrameLength = std::uint32_t;
using protocol::ProtocolError;

constexpr FrameLength longest_tree_frame = 1U << 20U;

bool is_normal(std::string_view path) {
    const auto parts = sys::split(path, "/");
    return path.size() < PATH_MAX && path.find('\0') == std::string_view::npos &&
           sys::joined(parts, "/") == path &&
           std::ranges::none_of(parts, [](std::string_view part) { return part == "." || part == ".."; });
}

}  // namespace

bool is_carried_attribute(std::string_view name) {
    return (name.starts_with("user.") && !name.starts_with("user.overlay.")) ||
           name.starts_with("system.posix_acl_");
}

void Encoder::put(const Message& message) {
    std::string bytes;
    protocol::encode(message, bytes);
    std::string frame;
    protocol::Writer{frame}.put(bytes);
    add_bytes(frame);
}

void Encoder::add_bytes(std::string_view bytes) {
    if (unsent_.append(bytes).size() < protocol::chunk_size) return;
    output_(unsent_);
    unsent_.clear();
}

void Encoder::finish() {
    put(End{});
    if (!unsent_.empty()) output_(std::exchange(unsent_, {}));
}

void Decoder::accept(std::string_view bytes) {
    const auto take_up_to = [&bytes](std::uint64_t most) {
        const auto taken = bytes.substr(0, std::min<std::uint64_t>(most, bytes.size()));
        bytes.remove_prefix(taken.size());
        return taken;
    };
    while (!bytes.empty()) {
        if (has_ended_) throw ProtocolError{"bytes after the end of a tree"};
        if (extent_left_ > 0) {
            const auto piece = take_up_to(extent_left_);
            extent_left_ -= piece.size();
            sink_.add_bytes(piece);
            continue;
        }
        if (frame_.size() < sizeof(FrameLength)) frame_ += take_up_to(sizeof(FrameLength) - frame_.size());
        if (frame_.size() < sizeof(FrameLength)) return;
        const auto length = protocol::Reader{frame_}.read<FrameLength>();
        if (length > longest_tree_frame) throw ProtocolError{"a message that is too large"};
        frame_ += take_up_to(sizeof length + length - frame_.size());
        if (frame_.size() < sizeof length + length) return;
        take(protocol::decode<Message>(std::string_view{frame_}.substr(sizeof length)));
        frame_.clear();
    }
}

void Decoder::take(const Message& message) {
    if (const auto* entry = std::get_if<Entry>(&message)) {
        if (entry->kind > Entry::Kind::emptied || !is_normal(entry->path) ||
            (entry->kind == Entry::Kind::hard_link && !is_normal(entry->target)))
            throw ProtocolError{"a bad file name"};
        file_size_ = entry->kind == Entry::Kind::file ? entry->size : 0;
        file_offset_ = 0;
        sink_.add(*entry);
    } else if (const auto* extent = std::get_if<Extent>(&message)) {
        if (extent->offset < file_offset_ || extent->offset >= file_size_ ||
            extent->size > file_size_ - extent->offset)
            throw ProtocolError{"a file of the wrong size"};
        file_offset_ = extent->offset + extent->size;
        extent_left_ = extent->size;
        sink_.begin_extent(*extent);
    } else {
        has_ended_ = true;
        sink_.finish();
    }
}

void Decoder::read_all(int fd) {
    std::string buffer(protocol::chunk_size, '\0');
    while (const auto size = sys::check(::read(fd, buffer.data(), buffer.size()), "read a tree"))
        accept({buffer.data(), static_cast<std::size_t>(size)});
    if (!has_ended_) throw ProtocolError{"a tree that is cut short"};
}

}  // namespace agentbox::trees
