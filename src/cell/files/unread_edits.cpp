#include "cell/files/unread_edits.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/sys/format.hpp"

namespace agentbox::cell {
namespace {

/// A later write is taken as meant to replace whatever is there, as a compiler's is.
constexpr std::chrono::nanoseconds longest_rewrite = std::chrono::seconds{2};

/// A version that was made in time may be sent much later.
constexpr std::chrono::nanoseconds longest_kept = std::chrono::seconds{30};

/// Watches come from the allowance of the host's user. An edit that gets none counts as unread.
constexpr std::size_t most_watches = 4096;

/// Reading through a mapping causes only the second.
constexpr std::uint32_t reading = IN_ACCESS | IN_CLOSE_NOWRITE;

std::int64_t now() {
    return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

}  // namespace

void UnreadEdits::add(int view, const std::string& path) {
    forget(path);
    if (!inotify_) inotify_ = sys::Fd{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
    Edit& edit = edits_[path] = {now()};
    if (watched_.size() >= most_watches) return;
    // Only the first event counts: after a write, a program reads the cell's own version.
    edit.watch = ::inotify_add_watch(inotify_.get(), sys::format("/proc/self/fd/{}/{}", view, path).c_str(),
                                     reading | IN_MODIFY | IN_ONESHOT | IN_DONT_FOLLOW);
    if (edit.watch >= 0) watched_[edit.watch] = path;
}

void UnreadEdits::forget(const std::string& path) {
    const auto edit = edits_.extract(path);
    if (edit && watched_.erase(edit.mapped().watch) > 0)
        ::inotify_rm_watch(inotify_.get(), edit.mapped().watch);
}

void UnreadEdits::read_events() {
    std::array<char, 4096> buffer;  // NOLINT(*-member-init)
    for (ssize_t count = 0; inotify_ && (count = ::read(inotify_.get(), buffer.data(), buffer.size())) > 0;) {
        inotify_event event{};
        for (std::size_t at = 0; std::cmp_less(at, count); at += sizeof event + event.len) {
            std::memcpy(&event, buffer.data() + at, sizeof event);
            const auto watched = watched_.extract(event.wd);
            if (watched && (event.mask & reading) != 0) edits_.erase(watched.mapped());
        }
    }
}

bool UnreadEdits::may_be_missed_by(const std::string& path, std::int64_t changed) {
    if (!edits_.contains(path)) return false;
    read_events();
    const auto edit = edits_.find(path);
    const bool may_be_missed = edit != edits_.end() && changed < edit->second.shown + longest_rewrite.count();
    forget(path);
    return may_be_missed;
}

void UnreadEdits::forget_old() {
    read_events();
    const auto oldest = now() - longest_kept.count();
    for (auto each = edits_.begin(); each != edits_.end();) {
        const auto [path, edit] = *each++;
        if (edit.shown < oldest) forget(path);
    }
}

}  // namespace agentbox::cell
