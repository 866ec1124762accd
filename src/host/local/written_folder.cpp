#include "host/local/written_folder.hpp"

#include <algorithm>
#include <chrono>
#include <climits>
#include <thread>
#include <utility>

#include <agentbox/job.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/unsafe_files.hpp"
#include "host/local/file_inbox.hpp"

namespace agentbox::host {
namespace {

using HasCellSeen = decltype(PendingRemovals::Callbacks::has_cell_seen);

constexpr std::size_t most_omissions = 1000;
constexpr const char* holds_guarded_text = "it holds a secret, or matches a data-loss rule";
constexpr const char* is_in_the_way = "what the host has there could not be removed";

constexpr std::size_t most_named_copies = 100;
constexpr auto longest_wait_for_git = std::chrono::seconds{1};

/// The copy of a branch's file is a branch too.
std::string describe_conflict(const std::string& path, const std::vector<std::string>& copies) {
    constexpr std::string_view branches = "/refs/heads/";
    const auto at = path.find(branches, path.find("/.git/"));
    const bool is_branch = at != std::string::npos && !path.substr(0, at).ends_with("/logs");
    std::string names;
    for (const auto& copy : copies) {
        const bool has_folders = is_branch && copy.size() > at + branches.size();
        names += (names.empty() ? "" : ", ") +
                 (has_folders ? copy.substr(at + branches.size()) : sys::name_of(copy));
    }
    if (copies.size() == most_named_copies) names += " and any with higher numbers";
    if (is_branch)
        return "the branch was moved from outside too, so the cell's commits are on another branch, which "
               "you can merge: " +
               names;
    return "it was changed from outside too, so the cell's version is in " + names;
}

std::uint64_t room_for(const trees::Entry& entry) {
    return std::max<std::uint64_t>(entry.size, 1024);
}

}  // namespace

WrittenFolder::WrittenFolder(const protocol::Bind& folder, WriteRules& rules)
    : at_{folder.at},
      // Its path was resolved when it was checked, so a link there was put in since.
      top_{sys::check(
          sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + folder.from, O_PATH | O_DIRECTORY)
              .release(),
          "open {}", folder.from)},
      rules_{rules},
      removals_{top_.get(), rules.hiding,
                PendingRemovals::Callbacks{
                    .time_from_cell =
                        [this](const std::string& path) {
                            const auto found = charged_.find(path);
                            return found == charged_.end() ? std::nullopt
                                                           : std::optional{found->second.modified};
                        },
                    .on_removed =
                        [this](const std::string& path) {
                            give_back_room(path);
                            put_beside_.erase(path);
                            host_edits_ ? seen_.note_removal(path) : seen_.forget_within(path);
                        },
                    .on_kept =
                        [this](const std::string& path, const std::string& reason) {
                            note_omission(path, reason);
                            if (host_edits_) host_edits_->add(path);
                        },
                    .has_cell_seen = rules.shows_host_edits ? std::bind_front(&SeenVersions::has_seen, &seen_)
                                                            : HasCellSeen{}}} {
    if (rules.shows_host_edits) host_edits_.emplace(top_.get(), rules.hiding, seen_);
}

template <class Action>
void WrittenFolder::or_omit(Action action) try {
    action();
} catch (const std::system_error& error) {
    omit_entry("the host could not write it: " + error.code().message());
}

std::string WrittenFolder::masked(const std::string& text) const {
    return rules_.make_masker ? rules_.make_masker()->pass(text, true) : text;
}

void WrittenFolder::drop_entry() {
    if (std::exchange(is_taken_, false)) unpacker_.discard_file();
}

void WrittenFolder::omit_entry(const std::string& reason) {
    drop_entry();
    removals_.keep_like(entry_.size, entry_.modified);
    note_omission(entry_.path, reason);
}

std::string WrittenFolder::shown_path(const std::string& path) const {
    return sys::join(at_, sys::to_valid_utf8(masked(path).substr(0, bounds::name)));
}

void WrittenFolder::note_omission(const std::string& path, const std::string& reason) {
    if (omitted_.size() < most_omissions) {
        omitted_.try_emplace(shown_path(path), reason);
    } else {
        omitted_[at_] = "more was left out than is listed";
    }
}

void WrittenFolder::accept(const protocol::ToWriter& message) {
    if (const auto* data = std::get_if<protocol::FileData>(&message)) {
        if (data->bytes.size() > entry_.size - received_)
            throw protocol::ProtocolError{"a file of the wrong size"};
        if (is_taken_) or_omit([&] { add(data->bytes); });
        received_ += data->bytes.size();
    } else if (const auto* omitted = std::get_if<protocol::Omitted>(&message)) {
        const auto reason = omission_reason(omitted->reason);
        omitted->name == entry_.path ? omit_entry(reason) : note_omission(omitted->name, reason);
        removals_.keep_named(sys::name_of(omitted->name));
    } else if (std::holds_alternative<protocol::Withdraw>(message)) {
        drop_entry();
    } else if (const auto* file = std::get_if<protocol::CellEntry>(&message)) {
        end_entry();
        or_omit([&] { begin(*file); });
    } else {
        throw protocol::ProtocolError{"a message out of turn"};
    }
}

void WrittenFolder::begin(const protocol::CellEntry& file) {
    using Kind = protocol::Node::Kind;
    using EntryKind = trees::Entry::Kind;
    const Kind kind = file.node.kind;
    if (!is_normal_name(file.name) || kind > Kind::gone || (kind == Kind::link && file.size >= PATH_MAX) ||
        (kind > Kind::link && file.size > 0))
        throw protocol::ProtocolError{"a bad file name"};
    const bool is_folder = kind == Kind::folder || kind == Kind::fresh_folder;
    entry_ = {.path = file.name,
              .mode = file.node.mode,
              .modified = file.node.modified.value_or(0),
              .size = file.size};
    if (kind != Kind::file) entry_.kind = is_folder ? EntryKind::folder : EntryKind::link;
    received_ = 0;
    is_open_in_cell_ = file.is_open;
    changed_in_cell_ = file.changed;
    if (file.may_miss_edit) seen_.take_back_shown(file.name);
    // What a live round left out no longer matters.
    if (!omitted_.empty() && kind != Kind::folder) omitted_.erase(shown_path(file.name));

    if (rules_.hiding.covers(file.name)) return omit_entry("filesystem.hide covers it");
    // A folder is harmless, and what is in it is judged in turn.
    if (!is_folder && kind != Kind::gone &&
        overlay::would_git_obey(top_.get(), file.name, kind == Kind::link))
        return omit_entry(overlay::obeyed_by_git);
    if (kind == Kind::gone) return remove(file.name, entry_.modified);
    if (masked(file.name) != file.name) return omit_entry(holds_guarded_text);
    // The rest of a secret may be yet to come.
    if (file.is_open && rules_.make_masker) return;
    if (kind == Kind::fresh_folder) remove(file.name, PendingRemovals::just_now);

    if (!has_room_for_entry() && host_edits_) give_back_room_of_missing();
    if (!has_room_for_entry()) removals_.make_room();
    if (!has_room_for_entry()) return omit_entry("too large");
    is_taken_ = true;
    if (kind == Kind::link) return;  // Its target follows.

    if (!try_make_way_for_entry()) return omit_entry(is_in_the_way);
    if (is_folder && sys::try_open_beneath(top_.get(), file.name, O_PATH | O_NOFOLLOW) &&
        overlay::would_git_obey(top_.get(), file.name, false))
        return;
    if (!is_folder && (file.is_open || host_edits_)) {
        const auto present = status_beneath(top_.get(), file.name);
        if (present && (file.is_open || !seen_.has_seen(file.name, *present)))
            replaced_.emplace(top_.get(), file.name, file.size);
    }
    unpacker_.add(entry_);
    if (!is_folder && rules_.make_masker) masker_ = rules_.make_masker();
}

void WrittenFolder::add(std::string_view bytes) {
    if (entry_.kind == trees::Entry::Kind::link) {
        entry_.target += bytes;
        return;
    }
    check_for_guarded_text(bytes, false);
    if (replaced_) replaced_->compare(bytes);
    if (is_open_in_cell_ && replaced_ && !replaced_->is_only_added_to()) drop_entry();
    if (!is_taken_ || bytes.find_first_not_of('\0') == std::string_view::npos) return;  // A hole stays one.
    unpacker_.begin_extent({received_, bytes.size()});
    unpacker_.add_bytes(bytes);
}

void WrittenFolder::check_for_guarded_text(std::string_view bytes, bool is_last) {
    if (!masker_) return;
    const auto checked = masker_->pass(bytes, is_last);
    if (!unchecked_.append(bytes).starts_with(checked)) omit_entry(holds_guarded_text);
    unchecked_.erase(0, checked.size());
}

void WrittenFolder::end_entry() {
    if (received_ < entry_.size) throw protocol::ProtocolError{"a file of the wrong size"};
    if (is_taken_) check_for_guarded_text({}, true);
    masker_.reset();
    unchecked_.clear();
    const bool is_link = entry_.kind == trees::Entry::Kind::link;
    if (is_taken_ && is_link && masked(entry_.target) != entry_.target) omit_entry(holds_guarded_text);
    if (is_taken_ && is_link && overlay::may_lead_out(entry_.path, entry_.target))
        omit_entry(overlay::leads_out);
    or_omit([&] {
        if (is_taken_ && is_link && !try_make_way_for_entry()) omit_entry(is_in_the_way);
        if (is_taken_ && is_link) spare_host_version(status_beneath(top_.get(), entry_.path));
        if (is_taken_ && is_link) unpacker_.add(entry_);
        const auto written = entry_.kind == trees::Entry::Kind::file ? try_put_file_in_place() : std::nullopt;
        unpacker_.finish();
        if (is_taken_) charge_entry(written ? written : status_beneath(top_.get(), entry_.path));
    });
    is_taken_ = false;
    replaced_.reset();
    entry_ = {};
    received_ = 0;
}

/// The host's git may have read the old index, and be about to put a refreshed copy of it over ours.
void WrittenFolder::await_hosts_git() const {
    const auto lock = entry_.path + ".lock";
    const auto deadline = sys::Clock::now() + longest_wait_for_git;
    for (; sys::Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds{2})) {
        const auto status = status_beneath(top_.get(), lock);
        const auto own = charged_.find(lock);
        if (!status ||
            (own != charged_.end() && own->second.modified == sys::nanoseconds_of(status->st_mtim)))
            return;
    }
}

/// Judges the host's version again if it changes before it is replaced. Returns the written file's status.
std::optional<struct stat> WrittenFolder::try_put_file_in_place() {
    constexpr int most_tries = 10;
    for (int tries = 0; is_taken_ && tries < most_tries; ++tries) {
        if (host_edits_ && is_git_index(entry_.path)) await_hosts_git();
        const std::string path = entry_.path;
        auto present = status_beneath(top_.get(), path);
        spare_host_version(present);
        if (!is_taken_) break;
        if (entry_.path != path) present = status_beneath(top_.get(), entry_.path);
        if (const auto written = unpacker_.try_end_file_over(present)) return written;
    }
    if (is_taken_) omit_entry("it kept being changed from outside");
    return std::nullopt;
}

/// Keeps the entry from replacing what must not be lost.
void WrittenFolder::spare_host_version(const std::optional<struct stat>& present) {
    if (!present) return;
    const bool is_added_to =
        replaced_ && replaced_->is_only_added_to() && replaced_->version() == HostVersion::of(present);
    // A file that is half rewritten is worth less than the old one. A log that has grown is worth more.
    if (is_open_in_cell_ && !is_added_to) return drop_entry();
    if (seen_.has_seen(entry_.path, *present)) return;

    const bool is_later = std::min(sys::nanoseconds_of(present->st_mtim),
                                   sys::nanoseconds_of(present->st_ctim)) > changed_in_cell_;
    if (!host_edits_ && is_later) omit_entry("it was changed from outside afterwards");
    if (!host_edits_) return;
    // If the host's edit only cut the file short, an old version starts with it too.
    const bool may_be_cut =
        is_later || present->st_size < seen_.find(entry_.path).value_or(HostVersion{}).size;
    if (is_added_to && (!may_be_cut || std::cmp_equal(present->st_size, entry_.size))) return;
    host_edits_->add(entry_.path);
    is_open_in_cell_ ? drop_entry() : put_entry_beside(*present);
}

/// Both sides have changed the file. The host's version keeps the name, and the cell will be shown it.
void WrittenFolder::put_entry_beside(const struct stat& present) {
    const std::string path = entry_.path;
    auto& [version, name] = put_beside_[path];
    // One name serves for as long as the cell has not got the host's version, and nobody else has touched it.
    if (version != HostVersion::of(present) ||
        seen_.find(name) != HostVersion::of(status_beneath(top_.get(), name))) {
        version = HostVersion::of(present);
        name = path + ".agentbox-conflict";
        for (int number = 2; status_beneath(top_.get(), name); ++number)
            name = sys::format("{}.agentbox-conflict-{}", path, number);
    }
    entry_.path = name;
    if (!has_room_for_entry()) return omit_entry("too large");
    unpacker_.rename_file(sys::name_of(name));
    if (conflicts_.size() >= most_omissions) return;
    auto& copies = conflicts_[shown_path(path)];
    if (copies.size() < most_named_copies && std::ranges::count(copies, shown_path(name)) == 0)
        copies.push_back(shown_path(name));
}

bool WrittenFolder::has_room_for_entry() const {
    const auto replaced = charged_.find(entry_.path);
    return rules_.room == protocol::unlimited ||
           room_for(entry_) <= rules_.room + (replaced == charged_.end() ? 0 : replaced->second.room);
}

void WrittenFolder::give_back_room(const std::string& path) {
    const auto charge = charged_.extract(path);
    if (charge && rules_.room != protocol::unlimited) rules_.room += charge.mapped().room;
}

/// What others have removed has gone from the cell too, and the cell will not report that.
void WrittenFolder::give_back_room_of_missing() {
    if (std::exchange(has_looked_for_missing_, true)) return;
    for (auto each = charged_.begin(); each != charged_.end();) {
        const std::string path = each++->first;
        if (!status_beneath(top_.get(), path) && errno == ENOENT) give_back_room(path);
    }
}

/// A folder cannot take the place of a file, or a file that of a folder, until that is gone.
bool WrittenFolder::try_make_way_for_entry() {
    const std::string& path = entry_.path;
    const auto is_other_kind = [&] {
        const auto old = status_beneath(top_.get(), path);
        return old && S_ISDIR(old->st_mode) != (entry_.kind == trees::Entry::Kind::folder);
    };
    removals_.cancel(path);
    if (!is_other_kind()) return true;
    removals_.add(path);
    removals_.carry_out(path);
    return !is_other_kind();
}

/// Records the entry that has just been written, and takes its room.
void WrittenFolder::charge_entry(const std::optional<struct stat>& written) {
    give_back_room(entry_.path);
    charged_[entry_.path] = {room_for(entry_), entry_.modified};
    if (rules_.room != protocol::unlimited) rules_.room -= std::min(rules_.room, room_for(entry_));
    seen_.note(entry_.path, HostVersion::of(written));
}

void WrittenFolder::remove(const std::string& path, std::int64_t earliest) {
    removals_.add(path, earliest);
    // What is not planned is gone already.
    const auto give_back = [this](auto each, auto last) {
        while (each != last) {
            const std::string charged = each++->first;
            if (!removals_.contains(charged)) give_back_room(charged);
        }
    };
    give_back(charged_.lower_bound(path), charged_.upper_bound(path));
    give_back(charged_.lower_bound(path + '/'), charged_.lower_bound(path + static_cast<char>('/' + 1)));
}

void WrittenFolder::finish(bool is_whole) {
    end_entry();
    has_looked_for_missing_ = false;
    if (is_whole) removals_.end_round();
}

Omissions WrittenFolder::take_omissions() {
    for (const auto& [path, copies] : std::exchange(conflicts_, {}))
        omitted_[path] = describe_conflict(path, copies);
    return std::exchange(omitted_, {});
}

}  // namespace agentbox::host
