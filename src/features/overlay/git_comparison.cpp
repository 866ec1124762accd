#include "features/overlay/git_comparison.hpp"

#include <algorithm>
#include <set>

#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_helper.hpp"
#include "features/overlay/git_merge.hpp"
#include "features/overlay/git_objects.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/git_review.hpp"
#include "features/overlay/unsafe_files.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::size_t longest_ref_value = 4096;

bool is_of_a_ref(const GitEdit& edit) {
    return !edit.key.starts_with(index_key);
}

/// The old and new ids in a line of a ref's log. Returns none if the line is malformed.
std::vector<std::string> ids_in_log_line(std::string_view line, std::size_t id_size) {
    const auto length = 2 * id_size;
    if (line.size() < (2 * length) + 2 || line[length] != ' ' || line[(2 * length) + 1] != ' ' ||
        line.find('\0') != std::string_view::npos)
        return {};
    std::vector ids{std::string{line.substr(0, length)}, std::string{line.substr(length + 1, length)}};
    const auto is_id = [&](const std::string& id) { return protocol::is_git_id(id, id_size); };
    return std::ranges::all_of(ids, is_id) ? ids : std::vector<std::string>{};
}

bool is_null_id(const std::string& id) {
    return id.find_first_not_of('0') == std::string::npos;
}

void drop_log_lines_with(const std::set<std::string>& unusable, GitUpdate& update) {
    const auto is_unusable = [&](const std::string& id) { return unusable.contains(id); };
    for (auto& log : update.log_lines) {
        std::string kept;
        for (const auto line : sys::split(log.bytes, "\n")) {
            if (std::ranges::none_of(ids_in_log_line(line, update.id_size), is_unusable))
                kept.append(line) += '\n';
        }
        log.bytes = std::move(kept);
    }
}

}  // namespace

GitComparison::GitComparison(const CellView& cell, std::string git_folder, const GitState& origin,
                             CommonVersions& common)
    : cell_{cell},
      git_folder_{std::move(git_folder)},
      origin_{origin},
      common_{common},
      in_cell_{origin.seen_by(cell, git_folder_)},
      id_size_(id_size_in(read_git_file(cell.top(), path_of("config")))) {}

GitValues GitComparison::index_values(const std::string& bytes, const char* whose) const {
    const auto index = parse_index(bytes, cell_, git_folder_);
    if (!index || (!index->entries.empty() && index->hash_size != id_size_))
        throw GitDataError{sys::format("{} index is malformed, or has another kind of id", whose)};
    return values_of(*index);
}

/// If so, the cell sees whatever the host has for the key now.
bool GitComparison::is_untouched(const std::string& key) const {
    return cell_.shows_the_hosts(path_of(key)) && cell_.shows_the_hosts(path_of("packed-refs"));
}

std::vector<GitEdit> GitComparison::cell_edits() const {
    const bool had_one = origin_.is_repository();
    if (had_one && (!in_cell_.is_repository() || !cell_.shows_the_hosts(git_folder_)))
        throw GitDataError{"the cell has removed or replaced it"};
    GitValues base = origin_.refs();
    GitValues now = in_cell_.refs();
    const bool has_index = cell_.written(path_of("index")) != nullptr;
    if (has_index) {
        base.merge(index_values(origin_.index, "the host's"));
        now.merge(index_values(in_cell_.index, "its"));
    }
    for (auto& [key, value] : common_.git_values(git_folder_)) {
        if (key.starts_with(index_key) ? has_index : !base.contains(key) || !is_untouched(key))
            base[key] = std::move(value);
    }
    for (const auto& [key, value] : now) base.try_emplace(key);
    std::vector<GitEdit> edits;
    for (auto& [key, before] : base) {
        if (auto after = value_at(now, key); after != before)
            edits.push_back({key, std::move(before), std::move(after)});
    }
    if (!edits.empty() && !in_cell_.is_repository()) throw GitDataError{"it has no HEAD"};
    return edits;
}

void GitComparison::drop_what_the_host_has(std::vector<GitEdit>& edits, const GitValues& host) {
    for (auto& edit : edits) {
        const auto hosts = value_at(host, edit.key);
        if (hosts == edit.after) common_.set_git_value(git_folder_, edit.key, hosts);
        if (hosts == edit.after || common_.has_offered_git_value(git_folder_, edit.key, hosts))
            edit.before = hosts;
    }
    std::erase_if(edits, [](const GitEdit& edit) { return edit.before == edit.after; });
    if (std::ranges::any_of(edits, is_of_a_ref)) return;
    // `git status` copies the host's index of that moment, with what the host has staged since the start.
    std::erase_if(edits, [&](const GitEdit& edit) {
        return value_at(host, edit.key) != edit.before &&
               cell_.shows_the_hosts(path_in(sys::parent_of(git_folder_), edit.key.substr(index_key.size())));
    });
}

/// Also checks the edit's form, since the host's git will read it.
void GitComparison::add_roots(const GitEdit& edit, std::vector<Root>& roots) const {
    const auto& [key, before, after] = edit;
    const auto require = [&key = key](bool holds) {
        if (!holds) throw GitDataError{sys::format("{} is malformed", sys::quoted(key))};
    };
    if (after.empty()) return;
    if (key == stash_list) {
        for (const auto line : sys::split(after, "\n")) {
            const auto ids = ids_in_log_line(line, id_size_);
            require(!ids.empty());
            roots.push_back({ids.back(), Root::Kind::branch});
        }
    } else if (key.starts_with(index_key)) {
        int last_stage = -1;
        for (const auto& entry : entries_from(key, after, id_size_)) {
            constexpr unsigned submodule = 0160000;
            const std::string_view status = entry.status_and_hash;
            const auto mode = big_endian(status.substr(GitIndex::mode_at, 4));
            require(is_work_tree_path(entry.name) && last_stage != 0 && entry.flags > last_stage &&
                    (mode == 0100644 || mode == 0100755 || mode == 0120000 || mode == submodule));
            last_stage = entry.flags;
            if (mode != submodule)
                roots.push_back({sys::to_hex(status.substr(GitIndex::status_size)), Root::Kind::staged});
        }
    } else if (after.starts_with(symbolic_ref)) {
        require(after.size() <= longest_ref_value && after.starts_with("ref: refs/") &&
                is_ref_name(after.substr(symbolic_ref.size())));
    } else {
        require(protocol::is_git_id(after, id_size_));
        const bool is_branch = key == "HEAD" || key.starts_with("refs/heads/");
        roots.push_back({after, is_branch ? Root::Kind::branch : Root::Kind::other_ref});
    }
}

std::vector<GitFile> GitComparison::new_log_lines() const {
    std::vector<GitFile> logs;
    for (const auto& [path, entry] : inside(cell_.upper().entries, path_of("logs"))) {
        const auto name = path.substr(git_folder_.size() + 1);
        if (entry.node.kind != protocol::Node::Kind::file || name == stash_list ||
            !is_ref_name(name.substr(name.find('/') + 1)))
            continue;
        const auto hosts = read_git_file(cell_.top(), path);
        const auto lines = sys::split(hosts, "\n");
        const std::set<std::string_view> known{lines.begin(), lines.end()};
        GitFile log{name, ""};
        for (const auto line : sys::split(entry.bytes, "\n")) {
            if (!known.contains(line) && !ids_in_log_line(line, id_size_).empty())
                log.bytes.append(line) += '\n';
        }
        if (!log.bytes.empty()) logs.push_back(std::move(log));
    }
    return logs;
}

/// If the host has committed on the branch that the cell left, a new HEAD would leave those commits behind.
std::optional<GitEdit> GitComparison::branch_left_by(const std::vector<GitEdit>& edits) const {
    const auto head = std::ranges::find(edits, "HEAD", &GitEdit::key);
    if (head == edits.end() || !head->before.starts_with(symbolic_ref)) return std::nullopt;
    const auto branch = head->before.substr(symbolic_ref.size());
    const auto own = std::ranges::find(edits, branch, &GitEdit::key);
    if (own != edits.end()) return *own;
    const auto base = value_at(shared_refs(), branch);
    return GitEdit{branch, base, base};
}

/// The last values that both sides had.
GitValues GitComparison::shared_refs() const {
    auto base = common_.git_values(git_folder_);
    base.merge(origin_.refs());
    return base;
}

GitEdit GitComparison::head_of_cell(const std::vector<GitEdit>& edits, const GitValues& host) const {
    if (const auto own = std::ranges::find(edits, "HEAD", &GitEdit::key); own != edits.end()) return *own;
    const auto head = value_at(in_cell_.loose_refs, "HEAD");
    // A cell that has not written HEAD may have seen the host's switch. HEAD's log then has its commit.
    const auto hosts = value_at(host, "HEAD");
    const auto moved = std::ranges::find(edits, branch_in(hosts), &GitEdit::key);
    const auto* log = cell_.written(path_of("logs/HEAD"));
    if (cell_.shows_the_hosts(path_of("HEAD")) && log != nullptr && moved != edits.end() &&
        std::ranges::count(edits, branch_in(head), &GitEdit::key) == 0) {
        const auto lines = sys::split(log->view(), "\n");
        const auto ids = ids_in_log_line(lines.empty() ? "" : lines.back(), id_size_);
        if (!ids.empty() && ids.back() == moved->after) return {"HEAD", hosts, hosts};
    }
    return {"HEAD", head, head};
}

void GitComparison::add_to(Changes& changes, OutsideDiff& outside, std::vector<GitEdit> edits,
                           ObjectAllowance& allowance) {
    if (edits.empty()) return;
    const auto on_host = GitState::read(cell_.top(), git_folder_);
    GitValues host = on_host.refs();
    protocol::CheckObjects job{.id_size = id_size_};
    for (const auto& [name, value] : host) {
        if (protocol::is_git_id(value, id_size_)) job.host_tips.push_back(value);
    }
    for (const auto line : sys::split(on_host.stashes, "\n")) {
        if (const auto ids = ids_in_log_line(line, id_size_); !ids.empty())
            job.host_tips.push_back(ids.back());
    }
    const bool has_hosts_index = !std::ranges::all_of(edits, is_of_a_ref);
    if (has_hosts_index) host.merge(index_values(on_host.index, "the host's"));
    drop_what_the_host_has(edits, host);
    // With one of these, the host's git would show other contents for an object than it has.
    std::erase_if(edits, [&](const GitEdit& edit) {
        const bool replaces = sys::is_within(sys::lowercase(edit.key), "refs/replace");
        if (replaces) changes.omitted[sys::to_valid_utf8(path_of(edit.key))] = obeyed_by_git;
        return replaces;
    });
    if (edits.empty()) return;

    GitUpdate update{git_folder_, id_size_, !origin_.is_repository() && !on_host.is_repository()};
    for (const auto& edit : edits) add_roots(edit, job.roots);
    if (std::ranges::any_of(edits, is_of_a_ref)) update.log_lines = new_log_lines();
    for (const auto& log : update.log_lines) {
        for (const auto line : sys::split(log.bytes, "\n")) {
            for (auto& id : ids_in_log_line(line, id_size_)) {
                if (!is_null_id(id)) job.roots.push_back({std::move(id), Root::Kind::logged});
            }
        }
    }
    update.head = head_of_cell(edits, host);
    const auto commit_at = [&](const GitValues& refs, const std::string& head) {
        const auto id = head.starts_with(symbolic_ref) ? value_at(refs, branch_in(head)) : head;
        return protocol::is_git_id(id, id_size_) ? id : "";
    };
    auto refs = shared_refs();
    job.head_before = commit_at(refs, update.head.before);
    for (const auto& edit : edits | std::views::filter(is_of_a_ref)) refs[edit.key] = edit.after;
    job.head_after = commit_at(refs, update.head.after);
    job.staged = staged_files(edits, id_size_);
    auto checked = check_objects(cell_, git_folder_, std::move(job), allowance);
    drop_log_lines_with(checked.unusable, update);
    update.objects = std::move(checked.files);
    update.branch_left = branch_left_by(edits);
    update.edits = std::move(edits);
    if (!has_hosts_index && !checked.recorded.empty()) host.merge(index_values(on_host.index, "the host's"));
    list_recorded_files(cell_, checked.recorded, host, update, changes);
    std::ranges::move(checked.commits, std::back_inserter(changes.commits));

    const auto has_moved = [&](const GitEdit& edit) {
        const auto hosts = value_at(host, edit.key);
        return hosts != edit.before && hosts != edit.after;
    };
    const bool changes_index = !std::ranges::all_of(update.edits, is_of_a_ref);
    const bool has_unseen_contents = !contents_never_shown(cell_.top(), update).empty();
    for (const auto& edit : update.edits) {
        common_.offer_git_value(git_folder_, edit.key, edit.after);
        if (edit.key == stash_list)
            std::ranges::move(changed_stashes(git_folder_, edit, has_moved(edit)),
                              std::back_inserter(changes.refs));
        if (!is_ref_name(edit.key)) continue;
        const bool leaves_commits =
            edit.key == "HEAD" && update.branch_left && has_moved(*update.branch_left);
        const bool is_refused = (has_unseen_contents && edit.key == branch_in(update.head.after)) ||
                                is_upset_by_switch(update, value_at(host, "HEAD"), edit.key, changes_index);
        changes.refs.push_back({git_folder_, sys::to_valid_utf8(edit.key), sys::to_valid_utf8(edit.before),
                                sys::to_valid_utf8(edit.after),
                                has_moved(edit) || leaves_commits || is_refused});
    }
    outside.repositories.push_back(std::move(update));
}

std::set<std::string> touched_git_folders(const CellView& cell, const Changes& git_files) {
    std::set<std::string> folders;
    const auto has_head = [&](const std::string& folder) {
        return cell.written(folder + "/HEAD") != nullptr ||
               HostFile{cell.top(), folder + "/HEAD"}.is_file_or_link();
    };
    const auto add_those_around = [&](const std::string& path) {
        auto folder = *folders.insert(outermost_git_folder(path)).first;
        // A submodule's name may have slashes.
        for (auto end = folder.size(); end < path.size() && path.starts_with(folder + "/modules/");) {
            end = path.find('/', end + 1);
            if (auto inner = path.substr(0, end); folders.contains(inner) || has_head(inner))
                folder = *folders.insert(std::move(inner)).first;
        }
    };
    for (const auto& [path, entry] : cell.upper().entries) {
        if (is_in_git(path)) add_those_around(path);
    }
    for (const auto& change : git_files.files) add_those_around(change.path);
    for (const auto& [path, reason] : git_files.omitted) add_those_around(path);
    return folders;
}

}  // namespace agentbox::overlay
