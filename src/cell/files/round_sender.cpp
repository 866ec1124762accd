#include "cell/files/round_sender.hpp"

#include <utility>

#include <agentbox/units.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {
namespace {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

/// How often a file that keeps changing is sent. Each time costs its whole size.
sys::Clock::duration pause_between_sends(std::uint64_t size) {
    return std::chrono::milliseconds{500 + (size / kibibytes(10).bytes)};
}

}  // namespace

RoundSender::RoundSender(protocol::ChannelToWriter& host, Listing listing, UnsentChanges& changes,
                         std::string at, std::optional<FileWriters> writers)
    : host_{host},
      listing_{std::move(listing)},
      changes_{changes},
      at_{std::move(at)},
      writers_{std::move(writers)} {}

bool RoundSender::advance() {
    // Without a bound, a great many files that are left for later would keep init from its programs.
    for (int steps = 0; steps < 1000 && host_.unsent() <= protocol::chunk_size; ++steps) {
        if (file_) {
            pieces_.is_done() ? end_file() : post_piece();
        } else if (next_ < listing_.items.size()) {
            begin(listing_.items[next_++]);
        } else {
            return true;
        }
    }
    return false;
}

void RoundSender::leave(const std::string& path) {
    changes_.hold(path);
    has_left_any_ = true;
}

bool RoundSender::is_ready(const Listed& item) {
    is_open_ = writers_ && writers_->is_being_written(sys::join(at_, item.path));
    const auto age = listing_.began.time_since_epoch() - std::chrono::nanoseconds{item.changed};
    if (!writers_ || (!is_open_ && age >= youngest_sent)) return true;
    auto& held = changes_.hold(item.path);
    if (is_open_ && held.sent_while_open == UpperVersion::of(item)) return false;
    if (sys::Clock::now() < held.last_sent + pause_between_sends(item.size)) {
        has_left_any_ = true;
        return false;
    }
    held.last_sent = sys::Clock::now();
    if (is_open_) held.sent_while_open = UpperVersion::of(item);
    return true;
}

void RoundSender::begin(const Listed& item) {
    const auto omit = [&](Reason reason) {
        if (writers_ && reason == Reason::unreadable) {
            changes_.hold(item.path);  // It may have been moved since, and the last round can read anything.
            return;
        }
        changes_.release(item.path);
        host_.post(protocol::Omitted{item.path, reason});
    };
    if (item.omitted) return omit(*item.omitted);
    const bool is_link = item.node.kind == Kind::link;
    if (!is_link && item.node.kind != Kind::file)
        return host_.post(protocol::CellEntry{item.path, 0, item.node, item.changed});
    if (!is_link && !is_ready(item)) return;

    // A time of access that has moved is taken for a sign of a mapping.
    const int flags = is_link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    sys::Fd file = sys::try_open_beneath(listing_.top.get(), item.path, flags | O_NOATIME, false);
    if (!file) file = sys::try_open_beneath(listing_.top.get(), item.path, flags, false);
    const auto target = is_link ? sys::try_read_link(file.get(), "") : std::nullopt;
    if (!file || (is_link ? !target : !S_ISREG(sys::status_of(file.get()).st_mode)))
        return omit(Reason::unreadable);
    // Holes and hard links count in full.
    const std::uint64_t size = target ? target->size() : sys::status_of(file.get()).st_size;
    if (size > bytes_left_) return omit(Reason::too_large);
    bytes_left_ -= size;
    host_.post(protocol::CellEntry{item.path, size, item.node, item.changed, !is_link && is_open_,
                                   changes_.unread_edits().may_be_missed_by(item.path, item.changed)});
    if (target) return host_.post(protocol::FileData{*target});
    file_ = std::move(file);
    pieces_ = PieceReader{file_.get(), size};
}

void RoundSender::post_piece() {
    PieceReader::Buffer buffer;  // NOLINT(*-member-init)
    host_.post(protocol::FileData{pieces_.read(buffer)});
}

void RoundSender::end_file() {
    const Listed& item = listing_.items[next_ - 1];
    const bool has_changed = UpperVersion::of(sys::status_of(file_.get())) != UpperVersion::of(item);
    file_.close();
    const bool has_shrunk = pieces_.has_shrunk();
    if (writers_ && (has_shrunk || (has_changed && !is_open_))) {
        host_.post(protocol::Withdraw{});
        return leave(item.path);
    }
    if (has_shrunk) host_.post(protocol::Omitted{item.path, Reason::unreadable});
    if (!is_open_) changes_.release(item.path);
}

}  // namespace agentbox::cell
