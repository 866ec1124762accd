#include "cell/session/file_operations.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <map>
#include <set>
#include <string>

#include "base/protocol/overlay_record.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_times.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/sys/replacement_file.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"
#include "cell/session/tree_operations.hpp"

namespace agentbox::cell::session {
namespace {

using protocol::Action;

class Restoration {
public:
    explicit Restoration(const std::string& staging)
        : staging_{sys::open_path(staging, O_PATH | O_DIRECTORY | O_NOFOLLOW)} {
        sys::check(::chmod(staging.c_str(), S_IRWXU), "open {}", staging);  // The archive set its mode.
        record_ = protocol::OverlayRecord::parse(
            sys::read_file(sys::join(staging, protocol::OverlayRecord::member_name)));
        deleted_ = record_.deleted;
        for (const auto& [path, version] : record_.host_versions) want(path);
        for (const auto& path : record_.own_folders) want(path);
        for (const auto& path : record_.own_trees) want(path);
    }

    std::string run() {
        const bool has_other_files = sys::list_folder(".").size() > 1;
        merge("");
        // Deletions are not part of the transaction, since moving a host's file aside would copy it into the
        // cell. So they come last, once nothing else can fail.
        transaction_.commit();
        for (auto path = deleted_.rbegin(); path != deleted_.rend(); ++path) {
            const sys::Fd parent =
                sys::try_open_beneath(top_.get(), sys::parent_of(*path), O_PATH | O_DIRECTORY);
            const auto name = sys::name_of(*path);
            const auto old = parent ? sys::try_status(name, parent.get()) : std::nullopt;
            if (!old) continue;
            if (S_ISDIR(old->st_mode)) {
                ::unlinkat(parent.get(), name.c_str(), AT_REMOVEDIR);  // It stays unless it is empty.
            } else {
                sys::check(::unlinkat(parent.get(), name.c_str(), 0), "delete {}", *path);
                note(*path);
            }
        }
        if (has_other_files) renew_times();
        return std::move(changed_);
    }

private:
    /// Selects a path, and its parent folders, to be restored.
    void want(std::string path) {
        if (deleted_.contains(path) && !sys::try_status(path, staging_.get())) return;
        while (path != "." && wanted_.insert(path).second) path = sys::parent_of(path);
    }

    [[nodiscard]] bool is_wanted(const std::string& path) const {
        return !record_.restores_only_own || wanted_.contains(sys::to_valid_utf8(path)) ||
               record_.is_in_own_tree(path);
    }

    void note(const std::string& path) { changed_ += path + '\0'; }

    /// With its saved time, a restored source would look older than what was built from the version that it
    /// replaces.
    void renew_times() {
        std::erase_if(saved_times_, [&](const auto& file) { return file.second < earliest_placed_; });
        sys::renew_times_in_order(top_.get(), saved_times_);
    }

    /// Setting the time of a file of the host's would copy it into the cell.
    [[nodiscard]] bool may_meet_the_hosts_files() const {
        struct statfs workspace{};
        return !record_.restores_only_own && ::fstatfs(top_.get(), &workspace) == 0 &&
               workspace.f_type == OVERLAYFS_SUPER_MAGIC;
    }

    void merge(const std::string& folder) {
        const auto names = sys::list_folder(
            sys::open_at(staging_.get(), folder.empty() ? "." : folder, O_RDONLY | O_DIRECTORY).get());
        for (const auto& name : names) {
            const auto path = sys::join(folder, name);
            const auto staged = sys::try_status(path, staging_.get());
            if (!staged || name.starts_with(sys::staging_prefix) || !is_wanted(path)) continue;
            const auto old = sys::try_status(path, top_.get());
            S_ISDIR(staged->st_mode) ? merge_folder(path, *staged, old) : merge_file(path, *staged, old);
            deleted_.erase(path);
        }
    }

    void merge_folder(const std::string& path, const struct stat& staged,
                      const std::optional<struct stat>& old) {
        const bool exists = old && S_ISDIR(old->st_mode);
        if (old && !exists) {
            transaction_.remove_file(path);
            note(path);
        }
        if (!exists) transaction_.add_folder(path, S_IRWXU);
        sys::check(::fchmodat(staging_.get(), path.c_str(), S_IRWXU, 0), "open {}", path);
        // An input's folder is a mount, of which the archive has only the name.
        if (!sys::try_open_beneath(top_.get(), path, O_PATH, false) && errno == EXDEV && is_empty(path))
            return;
        const bool is_locked = exists && (old->st_mode & S_IRWXU) != S_IRWXU;
        if (is_locked) transaction_.set_folder_mode(path, S_IRWXU);
        merge(path);
        const bool keeps_mode = exists && record_.restores_only_own && !record_.own_folders.contains(path) &&
                                !record_.is_in_own_tree(path);
        const mode_t mode = keeps_mode ? old->st_mode : staged.st_mode;
        if (!exists || is_locked || old->st_mode != mode) transaction_.set_folder_mode(path, mode);
    }

    void merge_file(const std::string& path, const struct stat& staged,
                    const std::optional<struct stat>& old) {
        const bool stays = old && is_same(path, staged, *old);
        const auto time = sys::nanoseconds_of(staged.st_mtim);
        if (S_ISREG(staged.st_mode) && !(stays && may_meet_the_hosts_files())) saved_times_[path] = time;
        if (stays) return;
        if (S_ISREG(staged.st_mode)) earliest_placed_ = std::min(earliest_placed_, time);
        const bool is_folder = old && S_ISDIR(old->st_mode);
        if (is_folder) remove_folder(path);
        if (old && !is_folder) {
            transaction_.replace_file({staging_.get(), path}, path);
        } else {
            transaction_.add_file({staging_.get(), path}, path);
        }
        note(path);
    }

    /// Fails if the folder has a file that the archive neither deletes nor replaces.
    void remove_folder(const std::string& folder) {
        for (const auto& name : sys::list_folder(folder)) {
            const auto path = sys::join(folder, name);
            if (const auto old = sys::try_status(path); old && S_ISDIR(old->st_mode)) {
                remove_folder(path);
            } else if (deleted_.contains(path) || record_.own_trees.contains(path)) {
                transaction_.remove_file(path);
                note(path);
            }
        }
        transaction_.remove_folder(folder);
    }

    [[nodiscard]] bool is_empty(const std::string& staged) const {
        return sys::list_folder(sys::open_at(staging_.get(), staged, O_RDONLY | O_DIRECTORY).get()).empty();
    }

    /// An identical file is left alone, since then it takes no room in an overlay.
    [[nodiscard]] bool is_same(const std::string& path, const struct stat& staged,
                               const struct stat& old) const {
        if (staged.st_mode != old.st_mode || staged.st_size != old.st_size || staged.st_nlink > 1)
            return false;
        if (S_ISLNK(old.st_mode))
            return sys::try_read_link(staging_.get(), path) == sys::try_read_link(top_.get(), path);
        if (!S_ISREG(old.st_mode)) return false;
        const sys::Fd one = sys::try_open_beneath(staging_.get(), path, O_RDONLY | O_NONBLOCK);
        const sys::Fd other = sys::try_open_beneath(top_.get(), path, O_RDONLY | O_NONBLOCK);
        while (one && other) {
            constexpr std::size_t piece = 65'535;
            const auto bytes = sys::read_all(one.get(), piece);
            if (bytes != sys::read_all(other.get(), piece)) return false;
            if (bytes.empty()) return true;
        }
        return false;
    }

    sys::Fd top_ = sys::open_path(".", O_PATH | O_DIRECTORY);
    sys::Fd staging_;
    sys::FileTransaction transaction_{top_.get(), sys::random_staging_name()};
    protocol::OverlayRecord record_;
    std::set<std::string> wanted_;
    std::set<std::string> deleted_;
    std::string changed_;
    std::map<std::string, std::int64_t> saved_times_;
    std::int64_t earliest_placed_ = std::numeric_limits<std::int64_t>::max();
};

/// Moves all that is in the folder `staging` to the same place under the current one, or nothing if that
/// fails. It deletes what the OverlayRecord there lists. Returns the paths that it changed, with a NUL after
/// each.
std::string finish_restore(const std::string& staging) {
    if (!staging.starts_with(sys::staging_prefix) || staging != sys::name_of(staging))
        sys::throw_failure(EINVAL, "restore");
    auto changed = Restoration{staging}.run();
    sys::try_remove_tree(staging);
    return changed;
}

void copy(int from, int to, std::uint64_t most) {
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    while (const auto count =
               static_cast<std::size_t>(sys::check(::read(from, buffer.data(), buffer.size()), "read"))) {
        if (count >= most) throw std::system_error{EFBIG, std::generic_category()};
        most -= count;
        sys::write_all(to, {buffer.data(), count});
    }
}

void list(const std::string& path) {
    const sys::Fd folder = sys::open_path(path, O_RDONLY | O_DIRECTORY);
    std::string rows;
    for (const auto& name : sys::list_folder(folder.get())) {
        if (const auto status = sys::try_status(name, folder.get()))
            rows += sys::format("{} {} {} {}", status->st_mode, status->st_size,
                                std::max(sys::nanoseconds_of(status->st_mtim), 0L), name) +
                    '\0';
    }
    sys::write_all(STDOUT_FILENO, rows);
}

void write_whole(const std::string& path) {
    std::vector<std::string> new_folders;
    for (auto folder = sys::parent_of(path); folder != "." && !sys::try_status(folder);
         folder = sys::parent_of(folder))
        new_folders.push_back(folder);
    try {
        // A mount, such as an image's /etc/hosts, cannot be replaced.
        if (struct statx status{}; ::statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE, &status) == 0 &&
                                   S_ISREG(status.stx_mode) &&
                                   (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
            return copy(STDIN_FILENO, sys::open_path(path, O_WRONLY | O_TRUNC).get(), protocol::unlimited);
        sys::make_folders(sys::parent_of(path));
        sys::ReplacementFile file{path, 0666, O_NONBLOCK};
        copy(STDIN_FILENO, file.fd(), protocol::unlimited);
        file.commit();
    } catch (const std::system_error&) {
        for (const auto& folder : new_folders) {
            if (sys::try_status(folder)) ::rmdir(folder.c_str());
        }
        throw;
    }
}

void perform(const protocol::Start& start) {
    const std::string& path = start.argv.front();
    constexpr int without_waiting = O_NONBLOCK | O_NOCTTY;
    if (start.action == Action::read_file) {
        copy(sys::open_path(path, O_RDONLY | without_waiting).get(), STDOUT_FILENO, start.most_stdout);
    } else if (start.action == Action::write_file) {
        write_whole(path);
    } else if (start.action == Action::finish_restore) {
        sys::write_all(STDOUT_FILENO, finish_restore(path));
    } else if (start.action == Action::list_folder) {
        list(path);
    } else if (start.action == Action::remove || !sys::try_status(path)) {
        sys::check(::remove(path.c_str()), "remove");
    } else if (!path.starts_with(sys::staging_prefix) || !sys::try_remove_tree(path)) {
        std::filesystem::remove_all(path);
    }
}

}  // namespace

void run_file_operation(Worker& worker, const Additions& additions) {
    const auto start = worker.await_start();
    worker.detach();
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    try {
        is_tree_operation(start.action) ? perform_tree_operation(start, additions) : perform(start);
    } catch (const std::system_error& error) {
        if (start.action == Action::finish_restore || is_tree_operation(start.action))
            sys::write_all(STDERR_FILENO, error.what());
        ::_exit(error.code().value());
    } catch (const protocol::ProtocolError&) {
        ::_exit(EIO);
    }
    ::_exit(0);
}

}  // namespace agentbox::cell::session
