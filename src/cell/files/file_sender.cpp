#include "cell/files/file_sender.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

bool FileSender::advance() {
    while (host_.unsent() <= protocol::chunk_size) {
        if (unsent_ > 0) {
            post_piece();
        } else if (next_ < listing_.items.size()) {
            begin(listing_.items[next_++]);
        } else {
            return true;
        }
    }
    return false;
}

void FileSender::begin(const Listed& item) {
    const auto omit = [&](Reason reason) { host_.post(protocol::Omitted{item.path, reason}); };
    if (item.omitted) return omit(*item.omitted);
    const bool is_link = item.node.kind == Kind::link;
    if (!is_link && item.node.kind != Kind::file)
        return host_.post(protocol::GotFile{item.path, 0, item.node});

    const int flags = is_link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    file_ = sys::try_open_beneath(listing_.top.get(), item.path, flags, false);
    const auto target = is_link ? sys::try_read_link(file_.get(), "") : std::nullopt;
    if (!file_ || (is_link ? !target : !S_ISREG(sys::status_of(file_.get()).st_mode)))
        return omit(Reason::unreadable);
    // Holes and hard links count in full.
    const std::uint64_t size = target ? target->size() : sys::status_of(file_.get()).st_size;
    if (size > bytes_left_) return omit(Reason::too_large);
    bytes_left_ -= size;
    host_.post(protocol::GotFile{item.path, size, item.node});
    if (target) return host_.post(protocol::FileData{*target});
    unsent_ = size;
}

/// In a session the file may shrink meanwhile. It is then padded to the promised size, and reported as
/// omitted.
void FileSender::post_piece() {
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto wanted = std::min<std::uint64_t>(unsent_, buffer.size());
    const auto count = has_shrunk_ ? 0 : ::read(file_.get(), buffer.data(), wanted);
    has_shrunk_ = count <= 0;
    if (has_shrunk_) buffer.fill(0);
    const std::string_view piece{buffer.data(), has_shrunk_ ? wanted : static_cast<std::size_t>(count)};
    host_.post(protocol::FileData{piece});
    unsent_ -= piece.size();
    if (unsent_ == 0 && std::exchange(has_shrunk_, false))
        host_.post(protocol::Omitted{listing_.items[next_ - 1].path, Reason::unreadable});
}

}  // namespace agentbox::cell
