#include "host/local/host_edits.hpp"

#include <algorithm>
#include <utility>

#include <agentbox/units.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

/// An editor saves in several steps, and the cell should get only the outcome.
constexpr auto time_to_settle = std::chrono::milliseconds{20};
constexpr auto longest_to_settle = std::chrono::milliseconds{300};

/// A file's times come from a clock that lags, so a save just after the start may seem to be from before it.
constexpr std::chrono::nanoseconds lag_of_file_times = std::chrono::milliseconds{20};

constexpr std::uint64_t largest_edit = mebibytes(64).bytes;
constexpr std::uint64_t most_bytes_in_a_round = mebibytes(16).bytes;
constexpr std::size_t most_edits_in_a_round = 2000;

std::optional<std::string> try_read_version(int top, const std::string& path, const struct stat& status) try {
    const int flags = S_ISLNK(status.st_mode) ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    const sys::Fd file = sys::try_open_beneath(top, path, flags, false);
    const auto is_that_version = [&] {
        return HostVersion::of(sys::status_of(file.get())) == HostVersion::of(status);
    };
    if (!file || !is_that_version()) return std::nullopt;
    if (S_ISLNK(status.st_mode)) return sys::try_read_link(file.get(), "");
    auto bytes = sys::read_all(file.get(), status.st_size);
    if (!is_that_version() || std::cmp_not_equal(bytes.size(), status.st_size)) return std::nullopt;
    return bytes;
} catch (const std::system_error&) {
    return std::nullopt;
}

}  // namespace

HostEdits::HostEdits(int top, const protocol::HidePatterns& hiding, SeenVersions& seen)
    : top_{top},
      hiding_{hiding},
      seen_{seen},
      watcher_{top, hiding, seen.began() - lag_of_file_times.count(),
               FolderWatcher::Callbacks{
                   .on_change = [this](const std::string& path) { add(path); },
                   .on_unknown_changes = [this](const std::string& folder) { add_all_in(folder); },
                   .on_watched =
                       [this](const std::string& folder) {
                           seen_.note_if_old_index(sys::join(folder, "index"));
                       }}} {
    seen_.note_if_old_index(".git/index");  // The watcher starts only later.
}

/// The cell has copies only of what it has written or been sent.
void HostEdits::add_all_in(const std::string& folder) {
    for (const auto& path : seen_.paths_in(folder)) add(path);
    for (const auto& sent : unanswered_) {
        if (folder.empty() || sys::is_within(sent.path, folder)) add(sent.path);
    }
}

void HostEdits::watch(sys::PollSet& events) {
    watcher_.watch(events);
    while (!retries_.empty() && retries_.begin()->first <= sys::Clock::now())
        add(retries_.extract(retries_.begin()).mapped());
    if (!retries_.empty()) events.wake_at(retries_.begin()->first);
}

void HostEdits::add(const std::string& path) {
    const auto now = sys::Clock::now();
    if (!due_at_) first_change_ = now;
    due_at_ = std::min(now + time_to_settle, first_change_ + longest_to_settle);
    changed_.insert(path);
}

/// What the cell itself has written causes events too, and those are dropped here.
bool HostEdits::has_any_due() {
    watcher_.read_events();
    if (due_at_ > sys::Clock::now()) return false;
    std::erase_if(changed_, [this](const std::string& path) {
        const auto status = status_beneath(top_, path);
        if (status) seen_.note_if_refreshed_index(path, *status);
        return seen_.find(path) == HostVersion::of(status);
    });
    seen_.forget_removals();
    if (changed_.empty()) due_at_.reset();
    return !changed_.empty();
}

void HostEdits::send(protocol::ChannelFromWriter& cell) {
    std::uint64_t bytes = 0;
    while (!changed_.empty() && bytes < most_bytes_in_a_round && unanswered_.size() < most_edits_in_a_round)
        bytes += send_one(changed_.extract(changed_.begin()).value(), cell);
}

/// A watch follows its folder, which may have been made private, or moved into one that is.
bool HostEdits::are_parents_readable(const std::string& path) const {
    for (auto folder = sys::parent_of(path); folder != "."; folder = sys::parent_of(folder)) {
        const auto status = status_beneath(top_, folder);
        if (status && !watcher_.is_readable_by_cell(*status)) return false;
    }
    return true;
}

std::uint64_t HostEdits::send_one(const std::string& path, protocol::ChannelFromWriter& cell) {
    using Kind = protocol::Node::Kind;
    const auto status = status_beneath(top_, path);
    const bool is_gone = !status && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
    if (!sys::is_utf8(path) || !are_parents_readable(path)) return 0;
    if (const bool is_hidden = hiding_.covers(path); is_gone || is_hidden) {
        cell.post(protocol::HostEdit{.name = path, .node = {Kind::gone}, .is_hidden = is_hidden});
        unanswered_.push_back({path, {}});
        return 0;
    }
    if (!status || !watcher_.is_readable_by_cell(*status)) return 0;

    const auto mode = status->st_mode;
    if (!S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISREG(mode)) return 0;
    protocol::HostEdit edit{path, S_ISDIR(mode) ? 0 : static_cast<std::uint64_t>(status->st_size)};
    const Kind unless_folder = S_ISLNK(mode) ? Kind::link : Kind::file;
    edit.node = {S_ISDIR(mode) ? Kind::folder : unless_folder, static_cast<std::uint16_t>(mode & 0777U),
                 sys::nanoseconds_of(status->st_mtim)};
    edit.has_contents = edit.size <= largest_edit;
    // A file that changes while it is read causes another event.
    const auto contents = edit.has_contents && edit.size > 0 ? try_read_version(top_, path, *status) : "";
    if (!contents) return 0;
    if (edit.has_contents) edit.size = contents->size();
    cell.post(edit);
    for (std::size_t at = 0; at < contents->size(); at += protocol::chunk_size)
        cell.send(protocol::FileData{std::string_view{*contents}.substr(at, protocol::chunk_size)});
    unanswered_.push_back(
        {path, HostVersion::of(status), sys::nanoseconds_of(status->st_ctim) > seen_.began()});
    return contents->size();
}

void HostEdits::accept(protocol::EditAnswer answer) {
    const auto [path, version, is_new] = std::move(unanswered_.front());
    unanswered_.pop_front();
    if (answer.kind == protocol::EditAnswer::Kind::seen) {
        if (version == HostVersion{}) {
            seen_.forget_within(path);
        } else {
            is_new ? seen_.note_shown(path, version) : seen_.note(path, version);
        }
        for (auto folder = sys::parent_of(path); folder != "." && !seen_.find(folder);
             folder = sys::parent_of(folder)) {
            const auto status = status_beneath(top_, folder);
            if (status && S_ISDIR(status->st_mode)) seen_.note(folder, HostVersion::of(status));
        }
    }
    // The cell may close the file without having changed it, and then nothing else would bring it up again.
    if (answer.kind == protocol::EditAnswer::Kind::busy) {
        const std::chrono::milliseconds pause{500 + (version.size / 10'000)};
        retries_.emplace(sys::Clock::now() + pause, path);
        // Otherwise a file that the cell is shown in there would make the folder count as seen.
        if (S_ISDIR(version.mode)) seen_.note(path, {.mode = S_IFDIR});
    }
}

}  // namespace agentbox::host
