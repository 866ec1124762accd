#include "host/local/written_folder.hpp"

#include <unistd.h>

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

constexpr std::uint64_t least_room_for_entry = 1024;
constexpr std::size_t most_omissions = 1000;

}  // namespace

WrittenFolder::WrittenFolder(const protocol::Bind& folder, WriteRules& rules)
    : at_{folder.at},
      // Its path was resolved when it was checked, so a link there was put in since.
      top_{sys::check(
          sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + folder.from, O_PATH | O_DIRECTORY)
              .release(),
          "open {}", folder.from)},
      rules_{rules} {}

template <class Action>
void WrittenFolder::or_omit(Action action) try {
    action();
} catch (const std::system_error& error) {
    omit(entry_.path, "the host could not write it: " + error.code().message());
}

void WrittenFolder::omit(const std::string& path, const std::string& reason) {
    if (path == entry_.path && std::exchange(is_taken_, false)) unpacker_.discard_file();
    if (omitted_.size() < most_omissions) {
        omitted_.try_emplace(sys::join(at_, sys::to_valid_utf8(path.substr(0, bounds::name))), reason);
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
        omit(omitted->name, omission_reason(omitted->reason));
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

    if (rules_.hiding.covers(file.name)) return omit(file.name, "filesystem.hide covers it");
    // A folder is harmless, and what is in it is judged in turn.
    if (!is_folder && kind != Kind::gone && overlay::would_git_obey(file.name, kind == Kind::link))
        return omit(file.name, overlay::obeyed_by_git);
    if (kind == Kind::gone) return remove(file.name, false);
    if (kind == Kind::fresh_folder) remove(file.name, true);

    const auto needed = std::max(file.size, least_room_for_entry);
    std::uint64_t& charged = charged_[file.name];
    if (needed > rules_.room + charged && rules_.room != protocol::unlimited) {
        if (charged == 0) charged_.erase(file.name);
        return omit(file.name, "too large");
    }
    if (rules_.room != protocol::unlimited) rules_.room = rules_.room + charged - needed;
    charged = needed;
    is_taken_ = true;
    if (kind == Kind::link) return;  // Its target follows.

    const sys::Fd old = sys::try_open_beneath(top_.get(), file.name, O_PATH | O_NOFOLLOW);
    if (old && S_ISDIR(sys::status_of(old.get()).st_mode) != is_folder) remove_files(file.name, false);
    if (is_folder && sys::try_open_beneath(top_.get(), file.name, O_PATH | O_NOFOLLOW) &&
        overlay::would_git_obey(file.name, false))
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
    if (!unchecked_.append(bytes).starts_with(checked))
        omit(entry_.path, "it holds a secret, or matches a data-loss rule");
    unchecked_.erase(0, checked.size());
}

void WrittenFolder::end_entry() {
    if (received_ < entry_.size) throw protocol::ProtocolError{"a file of the wrong size"};
    if (is_taken_) check_for_guarded_text({}, true);
    masker_.reset();
    unchecked_.clear();
    if (is_taken_ && entry_.kind == trees::Entry::Kind::link &&
        overlay::may_lead_out(entry_.path, entry_.target))
        omit(entry_.path, overlay::leads_out);
    or_omit([this] {
        if (is_taken_ && entry_.kind == trees::Entry::Kind::link) {
            const sys::Fd old = sys::try_open_beneath(top_.get(), entry_.path, O_PATH | O_DIRECTORY);
            if (old) remove_files(entry_.path, false);
            unpacker_.add(entry_);
        }
        unpacker_.finish();
    });
    is_taken_ = false;
    entry_ = {};
    received_ = 0;
}

void WrittenFolder::remove(const std::string& path, bool keeps_folder) {
    remove_files(path, keeps_folder);
    give_back_room(path);
}

/// What the cell could not see or change stays, and so do the folders around it.
void WrittenFolder::remove_files(const std::string& path, bool keeps_folder) {
    const sys::Fd parent =
        sys::try_open_beneath(top_.get(), sys::parent_of(path), O_PATH | O_DIRECTORY, false);
    const auto name = sys::name_of(path);
    const auto status = parent ? sys::try_status(name, parent.get()) : std::nullopt;
    if (!status || rules_.hiding.covers(path)) return;
    if (!S_ISDIR(status->st_mode)) {
        if (overlay::would_git_obey(path, false)) return omit(path, overlay::obeyed_by_git);
        sys::check(::unlinkat(parent.get(), name.c_str(), 0), "remove {}", path);
        return;
    }
    const sys::Fd folder{sys::check(
        sys::try_open_beneath(parent.get(), name, O_RDONLY | O_DIRECTORY, false).release(), "open {}", path)};
    if ((status->st_mode & S_IWUSR) == 0) ::fchmod(folder.get(), (status->st_mode & 0777U) | S_IWUSR);
    for (const auto& inner : sys::list_folder(folder.get())) remove_files(sys::join(path, inner), false);
    if (!keeps_folder) ::unlinkat(parent.get(), name.c_str(), AT_REMOVEDIR);
}

void WrittenFolder::give_back_room(const std::string& path) {
    const auto give_back = [this](auto first, auto last) {
        for (auto each = first; each != last && rules_.room != protocol::unlimited; ++each)
            rules_.room += each->second;
        charged_.erase(first, last);
    };
    give_back(charged_.lower_bound(path), charged_.upper_bound(path));
    give_back(charged_.lower_bound(path + '/'), charged_.lower_bound(path + static_cast<char>('/' + 1)));
}

Omissions WrittenFolder::finish() {
    end_entry();
    return std::exchange(omitted_, {});
}

}  // namespace agentbox::host
