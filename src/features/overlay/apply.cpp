#include <unistd.h>

#include <algorithm>
#include <limits>
#include <list>
#include <set>

#include <agentbox/changes.hpp>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_times.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/common_versions.hpp"
#include "features/overlay/file_writer.hpp"
#include "features/overlay/git_files.hpp"
#include "features/overlay/git_merge.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/unsafe_files.hpp"
#include "model/policy/checks.hpp"

namespace agentbox {
namespace {

using overlay::FileWriter;
using overlay::HostFile;

/// Whether the host's file is still the one that the change was compared with.
bool is_as_compared(const HostFile& host, const Change& change) {
    if (host.stamp() != change.stamp) return false;
    if (!change.before) return true;
    const auto& data = change.before->data;
    return !data || host.version(data->size()).data == data;
}

[[noreturn]] void refuse(const std::vector<std::string>& paths) {
    constexpr std::size_t most_named = 8;
    std::string names;
    for (std::size_t index = 0; index < std::min(paths.size(), most_named); ++index)
        names += (index == 0 ? "" : ", ") + sys::quoted(paths[index]);
    if (paths.size() > most_named) names += sys::format(" and {} more", paths.size() - most_named);
    throw PolicyError{
        sys::format("nothing was applied: on the host, {} changed meanwhile, or a folder around it did, or "
                    "something is in the way. To apply the rest, leave that out with `leave` or --leave",
                    names)};
}

const overlay::OutsideDiff& outside_diff_of(const Changes& changes) {
    static const overlay::OutsideDiff none;
    return changes.outside_diff ? *changes.outside_diff : none;
}

class ChangeApplier {
public:
    ChangeApplier(const Changes& changes, const ApplyOptions& options)
        : changes_{changes},
          outside_{outside_diff_of(changes)},
          options_{options},
          top_{overlay::open_folder(changes.folder)} {}

    std::map<std::string, std::string> run() {
        for (const auto& pattern : options_.leave)
            sys::at_place("leave", [&] { policy::check_patterns({pattern}); });
        include(changes_);
        if (options_.ignored) include(outside_.ignored);
        for (const auto& change : changes_.git_settings) files_.push_back(&change);
        for (const Change* change : files_) {
            if (change->after) written_in_lower_case_.insert(sys::lowercase(change->path));
        }
        for (const Change* change : files_) classify(*change);
        hold_back_what_may_have_moved();
        for (const auto& update : outside_.repositories) include(update);
        refuse_conflicts();
        write();
        renew_times();
        if (changes_.common_versions) update_common_versions(*changes_.common_versions);
        return left_alone_;
    }

private:
    void include(const Changes& part) {
        for (const auto& change : part.files) files_.push_back(&change);
        folders_added_.insert(part.folders_added.begin(), part.folders_added.end());
        folders_deleted_.insert(part.folders_deleted.begin(), part.folders_deleted.end());
        folder_modes_.insert(part.folder_modes.begin(), part.folder_modes.end());
        file_times_.insert(part.file_times.begin(), part.file_times.end());
        omitted_.insert(part.omitted.begin(), part.omitted.end());
    }

    void include(const overlay::GitUpdate& update) {
        const auto& merge = merges_.emplace_back(top_.get(), update, protocol::HidePatterns{options_.leave});
        for (const auto& change : merge.files) {
            to_apply_.push_back(&change);
            if (!change.after) deleted_.emplace(change.path, &change);
        }
        folders_added_.insert(merge.folders_added.begin(), merge.folders_added.end());
        folders_deleted_.insert(merge.folders_deleted.begin(), merge.folders_deleted.end());
        for (const auto& path : merge.left) left_alone_[sys::to_valid_utf8(path)] = left_on_request;
    }

    /// What the change writes, or a link's target.
    [[nodiscard]] std::string_view bytes_of(const Change& change) const {
        if (change.after && change.after->data) return *change.after->data;
        const auto ignored = outside_.ignored_contents.find(change.path);
        return change.after && ignored != outside_.ignored_contents.end() ? ignored->second.view() : "";
    }

    [[nodiscard]] FileWriter::File file_of(const Change& change) const {
        if (!change.after) return {change.path};
        return {change.path, bytes_of(change), change.after->mode, change.after->is_link};
    }

    [[nodiscard]] std::string why_left_alone(const Change& change) const {
        if (protocol::HidePatterns{options_.leave}.covers(change.path)) return left_on_request;
        const bool makes_link = change.after && change.after->is_link;
        if (!options_.git_settings &&
            (overlay::is_in_git(change.path) ||
             overlay::would_git_obey(top_.get(), change.path, makes_link, written_in_lower_case_)))
            return overlay::obeyed_by_git;
        return makes_link && overlay::may_lead_out(change.path, std::string{bytes_of(change)})
                   ? overlay::leads_out
                   : "";
    }

    void classify(const Change& change) {
        const HostFile host{top_.get(), policy::check_file_name(change.path)};
        const auto& after = change.after;
        if (after ? host.is(bytes_of(change), after->mode, after->is_link) : host.stamp().empty()) return;
        if (auto reason = why_left_alone(change); !reason.empty()) {
            left_alone_[change.path] = std::move(reason);
        } else {
            to_apply_.push_back(&change);
        }
    }

    /// A file that was renamed shows as a deletion and an addition. If the addition is not made, the file
    /// would be lost.
    void hold_back_what_may_have_moved() {
        std::set<std::string_view> withheld;
        std::set<std::size_t> sizes;
        for (const Change* change : files_) {
            if (const auto bytes = bytes_of(*change); !bytes.empty() && left_alone_.contains(change->path))
                sizes.insert(withheld.insert(bytes).first->size());
        }
        const auto is_withheld = [&](const std::string& path) {
            const HostFile host{top_.get(), path};
            if (!host.status || !sizes.contains(host.status->st_size)) return false;
            return withheld.contains(host.version(host.status->st_size).data.value_or(""));
        };
        const bool lacks_a_file = std::ranges::any_of(changes_.omitted, [](const auto& each) {
            return each.second != not_a_regular_file && each.second != overlay::would_untrack_a_hidden_file &&
                   !overlay::is_in_git(each.first);
        });
        const auto has_left_the_diff = [&](const std::string& path) {
            const auto moved = outside_.moved_to.find(path);
            if (moved == outside_.moved_to.end()) return false;
            const auto& settings = changes_.git_settings;
            return overlay::is_in_git(moved->second)
                       ? std::ranges::count(settings, moved->second, &Change::path) == 0
                       : !options_.ignored;
        };
        std::erase_if(to_apply_, [&](const Change* change) {
            if (change->after || !change->before) return false;
            const bool is_held = lacks_a_file || has_left_the_diff(change->path) ||
                                 (!withheld.empty() && is_withheld(change->path));
            if (is_held) left_alone_[change->path] = overlay::may_have_moved;
            if (!is_held) deleted_.emplace(change->path, change);
            return is_held;
        });
        left_alone_.insert(omitted_.begin(), omitted_.end());
    }

    /// Whether something on the host blocks the path. So does a parent folder that the host has removed,
    /// which must not come back.
    [[nodiscard]] bool is_in_the_way(const std::string& path) const {
        for (auto part = sys::parent_of(path); part != "."; part = sys::parent_of(part)) {
            const HostFile host{top_.get(), part};
            if (host.is_folder()) continue;
            if (host.is_in_a_mount || !(folders_added_.contains(part) || overlay::is_in_git(part)) ||
                (host.status && !deleted_.contains(part)))
                return true;
        }
        return HostFile{top_.get(), path}.is_folder() && !would_be_empty(path);
    }

    [[nodiscard]] bool would_be_empty(const std::string& folder) const {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        return opened && folders_deleted_.contains(folder) &&
               std::ranges::all_of(sys::list_folder(opened.get()), [&](const std::string& name) {
                   return deleted_.contains(sys::join(folder, name)) ||
                          would_be_empty(sys::join(folder, name));
               });
    }

    void refuse_conflicts() const {
        std::vector<std::string> paths;
        for (const auto& merge : merges_)
            paths.insert(paths.end(), merge.conflicts.begin(), merge.conflicts.end());
        for (const Change* change : to_apply_) {
            if (change->conflict || !is_as_compared(HostFile{top_.get(), change->path}, *change) ||
                (change->after && is_in_the_way(change->path)))
                paths.push_back(change->path);
        }
        if (!paths.empty()) refuse(paths);
    }

    /// Checks a file that has just been moved aside, since the host may have written to it after the last
    /// check. Throwing undoes the transaction.
    static void check_taken(const sys::FileTransaction::Slot& old, const Change& change) {
        if (!is_as_compared(HostFile{old.folder, old.name}, change)) refuse({change.path});
    }

    void delete_file(sys::FileTransaction& transaction, const std::string& path) const {
        if (!HostFile{top_.get(), path}.is_file_or_link()) return;
        check_taken(transaction.remove_file(path), *deleted_.at(path));
    }

    /// For a folder that would_be_empty().
    void delete_folder(sys::FileTransaction& transaction, const std::string& folder) const {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        if (!opened || !folders_deleted_.contains(folder)) refuse({folder});
        for (const auto& name : sys::list_folder(opened.get())) {
            const auto path = sys::join(folder, name);
            deleted_.contains(path) ? delete_file(transaction, path) : delete_folder(transaction, path);
        }
        transaction.remove_folder(folder);
    }

    void clear_way_to_folder(sys::FileTransaction& transaction, const std::string& folder) const {
        for (auto part = folder; part != "."; part = sys::parent_of(part)) {
            if (deleted_.contains(part)) delete_file(transaction, part);
        }
    }

    [[nodiscard]] bool is_left(const std::string& path) const {
        return protocol::HidePatterns{options_.leave}.covers(policy::check_file_name(path));
    }

    void write() const {
        std::vector<FileWriter::File> all;
        std::ranges::transform(files_, std::back_inserter(all),
                               [&](const Change* change) { return file_of(*change); });
        std::vector<const Change*> written = to_apply_;
        std::erase_if(written, [](const Change* change) { return !change->after; });
        std::vector<FileWriter::File> files;
        std::ranges::transform(written, std::back_inserter(files),
                               [&](const Change* change) { return file_of(*change); });
        FileWriter writer{top_.get(), FileWriter::staging_name_for(all), std::move(files), folder_modes_,
                          FileWriter::Owner::folder};
        auto& transaction = writer.transaction();
        // With deletions, flush every file: a new one may be the only copy of a file that was moved.
        // Likewise, a ref must not outlast its objects in a crash.
        writer.stage(!deleted_.empty() || !merges_.empty());
        refuse_conflicts();  // Staging took time, so check again.

        for (const auto& [path, mode] : folder_modes_) {
            if (!is_left(path)) writer.narrow_folder(path, mode);
        }
        for (std::size_t number = 0; const Change* change : written) {
            clear_way_to_folder(transaction, sys::parent_of(change->path));
            if (HostFile{top_.get(), change->path}.is_folder()) delete_folder(transaction, change->path);
            if (const auto old = writer.place(number++, !change->stamp.empty())) check_taken(*old, *change);
        }
        // Deletions come last, so that a file that was moved is in one place or the other even after a kill.
        for (const auto& [path, change] : deleted_) delete_file(transaction, path);
        for (const auto& path : folders_added_) {
            if (!is_left(path) && !HostFile{top_.get(), path}.status && !is_in_the_way(path))
                writer.make_folder(path);
        }
        transaction.commit();
        for (auto path = folders_deleted_.rbegin(); path != folders_deleted_.rend(); ++path) {
            if (is_left(*path)) continue;
            const HostFile host{top_.get(), *path};
            ::unlinkat(host.parent.get(), host.name.c_str(), AT_REMOVEDIR);  // It stays unless it is empty.
        }
    }

    [[nodiscard]] bool is_applied(const std::string& path) const {
        return !left_alone_.contains(path) && !is_left(path);
    }

    void renew_times() const {
        auto earliest = std::numeric_limits<std::int64_t>::max();
        for (const Change* change : files_) {
            const auto time = file_times_.find(change->path);
            if (time != file_times_.end() && is_applied(change->path))
                earliest = std::min(earliest, time->second);
        }
        auto times = file_times_;
        std::erase_if(times,
                      [&](const auto& file) { return file.second < earliest || !is_applied(file.first); });
        sys::renew_times_in_order(top_.get(), times);
    }

    void update_common_versions(overlay::CommonVersions& common) const {
        using overlay::Fingerprint;
        for (const auto& path : folders_deleted_) {
            if (!HostFile{top_.get(), path}.status) common.set(path, Fingerprint::of(std::nullopt));
        }
        for (const Change* change : files_) {
            const auto& after = change->after;
            if (is_applied(change->path))
                common.set(change->path,
                           after ? Fingerprint::of(*after, bytes_of(*change)) : Fingerprint::of({}));
        }
        for (const auto& merge : merges_) merge.note_applied(common);
        for (const auto& [path, mode] : folder_modes_) {
            if (is_applied(path) && HostFile{top_.get(), path}.is_folder())
                common.set(path, Fingerprint::of_folder(mode));
        }
        for (const auto& [path, time] : file_times_) {
            if (is_applied(path)) common.set_applied_time(path, time);
        }
    }

    const Changes& changes_;
    const overlay::OutsideDiff& outside_;
    const ApplyOptions& options_;
    sys::Fd top_;
    std::vector<const Change*> files_;  ///< All that were asked for, apart from those of `merges_`.
    std::list<overlay::GitMerge> merges_;
    std::set<std::string> written_in_lower_case_;
    std::set<std::string> folders_added_;
    std::set<std::string> folders_deleted_;
    std::map<std::string, std::uint32_t> folder_modes_;
    std::map<std::string, std::int64_t> file_times_;
    std::map<std::string, std::string> omitted_;
    std::vector<const Change*> to_apply_;
    std::map<std::string, const Change*> deleted_;
    std::map<std::string, std::string> left_alone_;
};

}  // namespace

std::map<std::string, std::string> Changes::apply(const ApplyOptions& options) const try {
    return ChangeApplier{*this, options}.run();
} catch (const std::system_error& error) {
    throw HostError{
        sys::format("cannot apply the changes to {}: {}", sys::quoted(folder.native()), error.what())};
}

}  // namespace agentbox
