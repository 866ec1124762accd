#include "host/local/written_folder.hpp"

#include <climits>
#include <utility>

#include <agentbox/job.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/unsafe_files.hpp"
#include "host/local/file_inbox.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t most_omissions = 1000;
constexpr const char* holds_guarded_text = "it holds a secret, or matches a data-loss rule";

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
                    .on_removed = [this](const std::string& path) { give_back_room(path); },
                    .on_kept = [this](const std::string& path,
                                      const std::string& reason) { note_omission(path, reason); }}} {}

template <class Action>
void WrittenFolder::or_omit(Action action) try {
    action();
} catch (const std::system_error& error) {
    omit_entry("the host could not write it: " + error.code().message());
}

std::string WrittenFolder::masked(const std::string& text) const {
    return rules_.make_masker ? rules_.make_masker()->pass(text, true) : text;
}

void WrittenFolder::omit_entry(const std::string& reason) {
    if (std::exchange(is_taken_, false)) unpacker_.discard_file();
    removals_.keep_like(entry_.size, entry_.modified);
    note_omission(entry_.path, reason);
}

void WrittenFolder::note_omission(const std::string& path, const std::string& reason) {
    if (omitted_.size() < most_omissions) {
        omitted_.try_emplace(sys::join(at_, sys::to_valid_utf8(masked(path).substr(0, bounds::name))),
                             reason);
    } else {
        omitted_[at_] = "more was left out than is listed";
    }
}

void WrittenFolder::accept(const protocol::FromCell& message) {
    if (const auto* data = std::get_if<protocol::FileData>(&message)) {
        if (data->bytes.size() > entry_.size - received_)
            throw protocol::ProtocolError{"a file of the wrong size"};
        if (is_taken_) or_omit([&] { add(data->bytes); });
        received_ += data->bytes.size();
    } else if (const auto* omitted = std::get_if<protocol::Omitted>(&message)) {
        const auto reason = omission_reason(omitted->reason);
        omitted->name == entry_.path ? omit_entry(reason) : note_omission(omitted->name, reason);
        removals_.keep_named(sys::name_of(omitted->name));
    } else if (const auto* file = std::get_if<protocol::GotFile>(&message)) {
        end_entry();
        or_omit([&] { begin(*file); });
    } else {
        throw protocol::ProtocolError{"a message out of turn"};
    }
}

void WrittenFolder::begin(const protocol::GotFile& file) {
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

    if (rules_.hiding.covers(file.name)) return omit_entry("filesystem.hide covers it");
    // A folder is harmless, and what is in it is judged in turn.
    if (!is_folder && kind != Kind::gone &&
        overlay::would_git_obey(top_.get(), file.name, kind == Kind::link))
        return omit_entry(overlay::obeyed_by_git);
    if (kind == Kind::gone) return remove(file.name, entry_.modified);
    if (masked(file.name) != file.name) return omit_entry(holds_guarded_text);
    if (kind == Kind::fresh_folder) remove(file.name, PendingRemovals::just_now);

    if (!has_room_for_entry()) removals_.make_room();
    if (!has_room_for_entry()) return omit_entry("too large");
    is_taken_ = true;
    if (kind == Kind::link) return;  // Its target follows.

    make_way_for_entry();
    if (is_folder && sys::try_open_beneath(top_.get(), file.name, O_PATH | O_NOFOLLOW) &&
        overlay::would_git_obey(top_.get(), file.name, false))
        return;
    unpacker_.add(entry_);
    if (!is_folder && rules_.make_masker) masker_ = rules_.make_masker();
}

void WrittenFolder::add(std::string_view bytes) {
    if (entry_.kind == trees::Entry::Kind::link) {
        entry_.target += bytes;
        return;
    }
    check_for_guarded_text(bytes, false);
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
        if (is_taken_ && is_link) {
            make_way_for_entry();
            unpacker_.add(entry_);
        }
        unpacker_.finish();
    });
    is_taken_ = false;
    entry_ = {};
    received_ = 0;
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

/// A folder cannot take the place of a file, or a file that of a folder, until that is gone. This
/// also takes the entry's room.
void WrittenFolder::make_way_for_entry() {
    const std::string& path = entry_.path;
    const bool is_for_folder = entry_.kind == trees::Entry::Kind::folder;
    const sys::Fd old = sys::try_open_beneath(top_.get(), path, O_PATH | O_NOFOLLOW);
    if (old && S_ISDIR(sys::status_of(old.get()).st_mode) != is_for_folder) {
        removals_.add(path);
        removals_.carry_out(path);
    }
    removals_.cancel(path);
    give_back_room(path);
    charged_[path] = {room_for(entry_), entry_.modified};
    if (rules_.room != protocol::unlimited) rules_.room -= room_for(entry_);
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

Omissions WrittenFolder::finish() {
    end_entry();
    removals_.end_round();
    return std::exchange(omitted_, {});
}

}  // namespace agentbox::host
