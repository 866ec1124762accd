#include "features/overlay/git_merge.hpp"

#include <algorithm>
#include <set>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_review.hpp"

namespace agentbox::overlay {
namespace {

/// The file in the git folder that holds the key.
std::string file_for_key(const std::string& key) {
    return key.starts_with(index_key) ? "index" : key;
}

/// Whether one of the keys is a folder around this one, or is inside it. Git allows neither.
bool collides_with_another(const GitValues& values, const std::string& key) {
    for (auto folder = sys::parent_of(key); folder != "."; folder = sys::parent_of(folder)) {
        if (values.contains(folder)) return true;
    }
    return !inside(values, key).empty();
}

/// The line that follows an annotated tag's goes with it.
std::string without_deleted_refs(std::string_view packed, const GitValues& due) {
    std::string kept;
    for (bool is_deleted = false; const auto line : sys::split(packed, "\n")) {
        if (!line.starts_with('^')) {
            const auto edit = due.find(std::string{line.substr(line.find(' ') + 1)});
            is_deleted = edit != due.end() && edit->second.empty();
        }
        if (!is_deleted) kept.append(line) += '\n';
    }
    return kept;
}

}  // namespace

bool is_upset_by_switch(const GitUpdate& update, const std::string& hosts_head, const std::string& ref,
                        bool changes_index) {
    if (hosts_head.empty() || hosts_head == update.head.before || hosts_head == update.head.after)
        return false;
    return ref == branch_in(hosts_head) || (changes_index && ref == branch_in(update.head.after));
}

GitMerge::GitMerge(int top, const GitUpdate& update, const protocol::HidePatterns& leave)
    : top_{top}, update_{update}, locks_{top, update.git_folder} {
    if (leave.covers(update.git_folder)) {
        left.push_back(update.git_folder);
        return;
    }
    choose_edits(leave);
    const auto host = GitState::read(top, update.git_folder);
    if (!update.is_new && !host.is_repository()) {
        conflicts.push_back(update.git_folder);
        return;
    }
    auto refs = host.refs();
    const auto left_at = update.branch_left ? value_at(refs, update.branch_left->key) : "";
    merge_into(refs, false);
    if (const auto& branch = update.branch_left;
        branch && due_.contains("HEAD") && left_at != branch->before && left_at != branch->after)
        conflicts.push_back(path_of("HEAD"));
    if (conflicts.empty()) check_head(value_at(host.loose_refs, "HEAD"));
    if (!host.is_repository()) folders_added = {path_of("objects"), path_of("refs")};
    add_objects();
    add_logs(refs, leave);
    add_refs(host);
    add_index(host);
}

std::string GitMerge::path_of(const std::string& name) const {
    return sys::join(update_.git_folder, name);
}

void GitMerge::choose_edits(const protocol::HidePatterns& leave) {
    std::set<std::string> names;
    std::set<std::string> left_paths;
    for (const auto& edit : update_.edits) {
        const auto name = edit.key == stash_list ? "refs/stash" : file_for_key(edit.key);
        if (leave.covers(path_of(name))) {
            left_paths.insert(path_of(name));
        } else {
            chosen_.push_back(&edit);
            names.insert(name);
            if (edit.after.empty() && name != "index") names.insert("packed-refs");
        }
    }
    left.assign(left_paths.begin(), left_paths.end());
    for (const auto& name : names) {
        // A lock would keep a ref's folder from making way for a ref of that name.
        auto folder = sys::parent_of(name);
        while (folder != "." && !names.contains(folder)) folder = sys::parent_of(folder);
        if (folder == ".") locks_.lock(name);
    }
}

void GitMerge::merge_into(GitValues& values, bool of_the_index) {
    std::vector<std::string> added;
    std::set<std::string> refused;
    for (const GitEdit* edit : chosen_) {
        const auto& [key, before, after] = *edit;
        const auto hosts = value_at(values, key);
        if (key.starts_with(index_key) != of_the_index || hosts == after) continue;
        if (hosts != before) refused.insert(path_of(file_for_key(key)));
        if (hosts.empty()) added.push_back(key);
        due_[key] = values[key] = after;
        if (after.empty()) values.erase(key);
    }
    for (const auto& key : added) {
        if (collides_with_another(values, key)) refused.insert(path_of(file_for_key(key)));
    }
    conflicts.insert(conflicts.end(), refused.begin(), refused.end());
}

void GitMerge::check_head(const std::string& hosts_head) const {
    const bool changes_index =
        std::ranges::any_of(chosen_, [](const GitEdit* edit) { return edit->key.starts_with(index_key); });
    const auto advice = sys::format(
        "To take only the commits, leave out {}, {} and {} with `leave` or --leave",
        sys::quoted(path_of("refs")), sys::quoted(path_of("HEAD")), sys::quoted(path_of("index")));
    for (const auto& [ref, value] : due_) {
        if (is_upset_by_switch(update_, hosts_head, ref, changes_index))
            throw PolicyError{sys::format(
                "nothing was applied: the cell moved {}, but the host has switched to {} "
                "meanwhile. Switch back, and apply again. {}, and the changed files too",
                sys::quoted(path_of(ref)),
                sys::quoted(branch_in(hosts_head) == "HEAD" ? hosts_head : branch_in(hosts_head)), advice)};
    }
    if (!changes_index && !due_.contains("HEAD") && !due_.contains(branch_in(update_.head.after))) return;
    if (const auto paths = contents_never_shown(top_, update_); !paths.empty())
        throw PolicyError{
            sys::format("nothing was applied: the cell committed or staged a version of {}{} that is "
                        "neither in the diff nor in the host's folder. {}",
                        sys::quoted(paths.front()),
                        paths.size() > 1 ? sys::format(" and {} more", paths.size() - 1) : "", advice)};
}

void GitMerge::add_objects() {
    for (const auto& [name, bytes] : update_.objects) {
        if (!HostFile{top_, path_of(name)}.status) write(name, bytes, 0444);
    }
}

void GitMerge::add_logs(const GitValues& refs, const protocol::HidePatterns& leave) {
    for (const auto& [name, lines] : update_.log_lines) {
        const auto ref = name.substr(name.find('/') + 1);
        if (!refs.contains(ref) || leave.covers(path_of(name)) || leave.covers(path_of(ref))) continue;
        const auto old = read_git_file(top_, path_of(name));
        const auto old_lines = sys::split(old, "\n");
        const std::set<std::string_view> known{old_lines.begin(), old_lines.end()};
        std::string added;
        for (const auto line : sys::split(lines, "\n")) {
            if (!known.contains(line)) added.append(line) += '\n';
        }
        if (!added.empty()) write(name, old + added);
    }
}

void GitMerge::add_refs(const GitState& host) {
    if (auto kept = without_deleted_refs(host.packed_refs, due_); kept.size() < host.packed_refs.size())
        write("packed-refs", std::move(kept));
    for (const auto& [key, value] : due_) {
        if (value.empty()) {
            remove(key);
            if (key != "refs/stash") remove("logs/" + key);
        } else if (key != "HEAD") {
            write(key, key == stash_list ? value : value + '\n');
        }
    }
    if (due_.contains("HEAD")) write("HEAD", due_.at("HEAD") + '\n');
}

/// The host's other entries stay, so what it has staged does too. The index's caches are dropped.
void GitMerge::add_index(const GitState& host) {
    const auto is_of_the_index = [](const GitEdit* edit) { return edit->key.starts_with(index_key); };
    if (std::ranges::none_of(chosen_, is_of_the_index)) return;
    auto index = parse_index(host.index, CellView{top_, Tree{}}, update_.git_folder);
    if (!index) return conflicts.push_back(path_of("index"));
    auto values = values_of(*index);
    due_.clear();
    merge_into(values, true);
    if (due_.empty()) return;

    const HostFile file{top_, path_of("index")};
    std::set<std::string> skipped;
    std::erase_if(index->entries, [&](const GitIndex::Entry& entry) {
        const bool is_due = due_.contains(std::string{index_key} + entry.name);
        if (is_due && (entry.extended_flags & GitIndex::skip_worktree) != 0) skipped.insert(entry.name);
        return is_due;
    });
    for (auto& entry : index->entries) {
        // Git trusts a file's status only if the index is newer, and this index is about to become so.
        const auto modified = big_endian(entry.status_and_hash.substr(GitIndex::modified_at, 4));
        if (file.status && std::cmp_greater_equal(modified, file.status->st_mtim.tv_sec))
            entry.status_and_hash.replace(GitIndex::size_at, 4, 4, '\0');
    }
    const bool is_sparse =
        std::ranges::any_of(index->entries, [](auto& each) { return each.name.ends_with('/'); });
    for (const auto& [key, value] : due_) {
        for (auto& entry : entries_from(key, value, update_.id_size)) {
            if (skipped.contains(entry.name)) entry.extended_flags |= GitIndex::skip_worktree;
            index->entries.push_back(std::move(entry));
        }
    }
    index->sort();
    index->hash_size = update_.id_size;
    index->extensions = is_sparse ? std::string{"sdir\0\0\0\0", 8} : "";
    write("index", index->to_bytes());
}

void GitMerge::write(const std::string& name, std::string bytes, std::uint32_t mode) {
    const HostFile host{top_, path_of(name)};
    Change change{.path = path_of(name), .stamp = host.stamp()};
    if (host.is_file_or_link()) mode = change.before.emplace(host.version(0)).mode;
    if (host.is_folder()) remove_folders(change.path);
    change.after = {std::move(bytes), mode};
    files.push_back(std::move(change));
}

void GitMerge::remove(const std::string& name) {
    const HostFile host{top_, path_of(name)};
    if (host.is_file_or_link())
        files.push_back({.path = path_of(name), .before = host.version(0), .stamp = host.stamp()});
}

/// Git leaves the folders of deleted refs, which a ref of that name may replace.
void GitMerge::remove_folders(const std::string& folder) {
    const sys::Fd opened = sys::try_open_beneath(top_, folder, O_RDONLY | O_DIRECTORY, false);
    if (!opened) return;
    folders_deleted.push_back(folder);
    for (const auto& name : sys::list_folder(opened.get())) remove_folders(sys::join(folder, name));
}

void GitMerge::note_applied(CommonVersions& common) const {
    for (const GitEdit* edit : chosen_) common.set_git_value(update_.git_folder, edit->key, edit->after);
}

}  // namespace agentbox::overlay
