#include <unistd.h>

#include <algorithm>
#include <limits>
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

FileWriter::File file_of(const Change& change) {
    const auto& after = change.after;
    if (!after) return {change.path};
    return {change.path, after->data ? *after->data : std::string_view{}, after->mode, after->is_link};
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

class ChangeApplier {
public:
    ChangeApplier(const Changes& changes, const ApplyOptions& options)
        : changes_{changes},
          options_{options},
          top_{overlay::open_folder(changes.folder)},
          folders_added_{changes.folders_added.begin(), changes.folders_added.end()} {}

    std::map<std::string, std::string> run() {
        for (const auto& pattern : options_.leave)
            sys::at_place("leave", [&] { policy::check_patterns({pattern}); });
        for (const auto& change : changes_.files) {
            if (change.after) written_in_lower_case_.insert(sys::lowercase(change.path));
        }
        for (const auto& change : changes_.files) classify(change);
        hold_back_what_may_have_moved();
        refuse_conflicts();
        write();
        renew_times();
        if (changes_.common_versions) update_common_versions(*changes_.common_versions);
        return left_alone_;
    }

private:
    [[nodiscard]] std::string why_left_alone(const Change& change) const {
        if (protocol::HidePatterns{options_.leave}.covers(change.path)) return left_on_request;
        const bool makes_link = change.after && change.after->is_link;
        if (!options_.git_settings &&
            overlay::would_git_obey(top_.get(), change.path, makes_link, written_in_lower_case_))
            return overlay::obeyed_by_git;
        return makes_link && overlay::may_lead_out(change.path, change.after->data.value_or("/"))
                   ? overlay::leads_out
                   : "";
    }

    void classify(const Change& change) {
        const HostFile host{top_.get(), policy::check_file_name(change.path)};
        if (change.after ? host.is(*change.after) : host.stamp().empty()) return;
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
        for (const auto& change : changes_.files) {
            if (!change.after || !left_alone_.contains(change.path)) continue;
            if (const auto& bytes = change.after->data; bytes && !bytes->empty())
                sizes.insert(withheld.insert(*bytes).first->size());
        }
        const auto is_withheld = [&](const std::string& path) {
            const HostFile host{top_.get(), path};
            if (!host.status || !sizes.contains(host.status->st_size)) return false;
            return withheld.contains(host.version(host.status->st_size).data.value_or(""));
        };
        const bool lacks_a_file = std::ranges::any_of(changes_.omitted, [](const auto& each) {
            return each.second != not_a_regular_file && each.second != overlay::would_untrack_a_hidden_file;
        });
        std::erase_if(to_apply_, [&](const Change* change) {
            if (change->after || !change->before) return false;
            const bool is_held = lacks_a_file || (!withheld.empty() && is_withheld(change->path));
            if (is_held) left_alone_[change->path] = overlay::may_have_moved;
            if (!is_held) deleted_.emplace(change->path, change);
            return is_held;
        });
        left_alone_.insert(changes_.omitted.begin(), changes_.omitted.end());
    }

    /// Whether something on the host blocks the path. So does a parent folder that the host has removed,
    /// which must not come back.
    [[nodiscard]] bool is_in_the_way(const std::string& path) const {
        for (auto part = sys::parent_of(path); part != "."; part = sys::parent_of(part)) {
            const HostFile host{top_.get(), part};
            if (host.is_folder()) continue;
            if (host.is_in_a_mount || !folders_added_.contains(part) ||
                (host.status && !deleted_.contains(part)))
                return true;
        }
        return HostFile{top_.get(), path}.is_folder() && !would_be_empty(path);
    }

    [[nodiscard]] bool would_be_empty(const std::string& folder) const {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        return opened && std::ranges::binary_search(changes_.folders_deleted, folder) &&
               std::ranges::all_of(sys::list_folder(opened.get()), [&](const std::string& name) {
                   return deleted_.contains(sys::join(folder, name)) ||
                          would_be_empty(sys::join(folder, name));
               });
    }

    void refuse_conflicts() const {
        std::vector<std::string> paths;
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
        if (!opened || !std::ranges::binary_search(changes_.folders_deleted, folder)) refuse({folder});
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
        std::ranges::transform(changes_.files, std::back_inserter(all), file_of);
        std::vector<const Change*> written = to_apply_;
        std::erase_if(written, [](const Change* change) { return !change->after; });
        std::vector<FileWriter::File> files;
        std::ranges::transform(written, std::back_inserter(files),
                               [](const Change* change) { return file_of(*change); });
        FileWriter writer{top_.get(), FileWriter::staging_name_for(all), std::move(files),
                          changes_.folder_modes, FileWriter::Owner::folder};
        auto& transaction = writer.transaction();
        // With deletions, flush every file: a new one may be the only copy of a file that was moved.
        writer.stage(!deleted_.empty());
        refuse_conflicts();  // Staging took time, so check again.

        for (const auto& [path, mode] : changes_.folder_modes) {
            if (!is_left(path)) writer.narrow_folder(path, mode);
        }
        for (std::size_t number = 0; const Change* change : written) {
            clear_way_to_folder(transaction, sys::parent_of(change->path));
            if (HostFile{top_.get(), change->path}.is_folder()) delete_folder(transaction, change->path);
            if (const auto old = writer.place(number++, !change->stamp.empty())) check_taken(*old, *change);
        }
        // Deletions come last, so that a file that was moved is in one place or the other even after a kill.
        for (const auto& [path, change] : deleted_) delete_file(transaction, path);
        for (const auto& path : changes_.folders_added) {
            if (!is_left(path) && !HostFile{top_.get(), path}.status && !is_in_the_way(path))
                writer.make_folder(path);
        }
        transaction.commit();
        for (auto path = changes_.folders_deleted.rbegin(); path != changes_.folders_deleted.rend(); ++path) {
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
        for (const auto& change : changes_.files) {
            const auto time = changes_.file_times.find(change.path);
            if (time != changes_.file_times.end() && is_applied(change.path))
                earliest = std::min(earliest, time->second);
        }
        auto times = changes_.file_times;
        std::erase_if(times,
                      [&](const auto& file) { return file.second < earliest || !is_applied(file.first); });
        sys::renew_times_in_order(top_.get(), times);
    }

    void update_common_versions(overlay::CommonVersions& common) const {
        using overlay::Fingerprint;
        for (const auto& path : changes_.folders_deleted) {
            if (!HostFile{top_.get(), path}.status) common.set(path, Fingerprint::of(std::nullopt));
        }
        for (const auto& change : changes_.files) {
            if (is_applied(change.path)) common.set(change.path, Fingerprint::of(change.after));
        }
        for (const auto& [path, mode] : changes_.folder_modes) {
            if (is_applied(path) && HostFile{top_.get(), path}.is_folder())
                common.set(path, Fingerprint::of_folder(mode));
        }
        for (const auto& [path, time] : changes_.file_times) {
            if (is_applied(path)) common.set_applied_time(path, time);
        }
    }

    const Changes& changes_;
    const ApplyOptions& options_;
    sys::Fd top_;
    std::set<std::string> written_in_lower_case_;
    std::set<std::string> folders_added_;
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
