#include <unistd.h>

#include <algorithm>
#include <random>
#include <set>

#include <agentbox/changes.hpp>

#include "changes/host_file.hpp"
#include "policy/checks.hpp"
#include "policy/wording.hpp"
#include "protocol/hiding.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"
#include "sys/tree.hpp"

namespace agentbox {
namespace {

using changes::HostFile;

/// Also what would send git elsewhere for them: a .git that is a file or a link, a commondir, and the same in
/// submodules.
bool is_git_setting(const std::string& path) {
    const auto lower = sys::lowercase(path);
    const auto parts = sys::split(lower, "/");
    const auto git = std::ranges::find(parts, ".git");
    if (git == parts.end()) return false;
    const auto kept = sys::split("refs logs objects", " ");
    if (git + 1 != parts.end() && std::ranges::count(kept, git[1]) > 0) return false;
    const auto settings = sys::split("hooks config config.worktree commondir", " ");
    return git + 1 == parts.end() ||
           std::find_first_of(git, parts.end(), settings.begin(), settings.end()) != parts.end();
}

/// A ".." after a name is refused too, since that name may itself be a link.
bool may_lead_out(const std::string& path, const std::string& target) {
    auto parts = sys::split(target, "/");
    std::erase(parts, ".");
    const auto climbs = std::ranges::find_if(parts, [](auto part) { return part != ".."; }) - parts.begin();
    return target.starts_with('/') || target.find('\0') != std::string::npos ||
           std::ranges::count(parts, "..") > climbs || climbs > std::ranges::count(path, '/');
}

std::string why_left_alone(const Change& change, const ApplyOptions& options) {
    if (protocol::Hiding{options.leave}.covers(change.path)) return "it was to be left";
    const bool makes_link = change.after && change.after->is_link;
    const bool is_link_in_git =
        makes_link && ("/" + sys::lowercase(change.path)).find("/.git/") != std::string::npos;
    if (!options.git_settings && (is_git_setting(change.path) || is_link_in_git))
        return "git would run or obey it on the host";
    return makes_link && may_lead_out(change.path, change.after->data.value_or("/"))
               ? "it is a link that may lead out of the folder"
               : "";
}

/// New contents are written here in full before any file is touched, so that each file is always the old or
/// the new.
class Stage {
public:
    Stage(const std::string& folder, int top)
        : path_{sys::join(folder, sys::format(".agentbox-apply-{:08x}", std::random_device{}()))} {
        sys::check(::mkdirat(top, sys::name_of(path_).c_str(), 0700), "write in the folder");
        fd_ = sys::open_at(top, sys::name_of(path_), O_PATH | O_DIRECTORY | O_NOFOLLOW);
    }
    Stage(const Stage&) = delete;
    Stage& operator=(const Stage&) = delete;
    Stage(Stage&&) = delete;
    Stage& operator=(Stage&&) = delete;
    ~Stage() {
        if (!is_needed) sys::try_remove_tree(path_);
    }

    bool is_needed = false;  ///< It may have the only copy of a file that was moved.

    void put_names(const std::vector<const Change*>& changes) const {
        std::string names;
        for (std::size_t number = 0; number < changes.size(); ++number) {
            if (changes[number]->after)
                names += sys::format("{} {}\n", number, sys::escape_controls(changes[number]->path));
        }
        sys::write_all(sys::open_at(fd_.get(), "names", O_WRONLY | O_CREAT | O_EXCL, 0600).get(), names);
    }

    /// `like` is the file that it replaces, or else the folder.
    void put(std::size_t number, const Change::Version& version, const struct stat& like) const {
        const auto name = std::to_string(number);
        static const std::string nothing;
        const std::string& bytes = version.data ? *version.data : nothing;
        if (version.is_link) {
            sys::check(::symlinkat(bytes.c_str(), fd_.get(), name.c_str()), "make a link");
        } else {
            const sys::Fd file =
                sys::open_at(fd_.get(), name, O_WRONLY | O_CREAT | O_EXCL, (version.mode & 0777U) | S_IRUSR);
            sys::write_all(file.get(), bytes);
            const mode_t plain = like.st_mode & 0666U;
            if (S_ISREG(like.st_mode))
                sys::check(::fchmod(file.get(),
                                    plain | (changes::is_executable(version) ? (plain & 0444U) >> 2U : 0)),
                           "keep its permissions");
            sys::check(::fsync(file.get()), "write a file");
        }
        // Where this is refused, the file is the caller's, as after any other edit.
        static_cast<void>(
            ::fchownat(fd_.get(), name.c_str(), like.st_uid, like.st_gid, AT_SYMLINK_NOFOLLOW) == 0);
    }

    void move_into_place(std::size_t number, int parent, const std::string& name) const {
        sys::check(::renameat(fd_.get(), std::to_string(number).c_str(), parent, name.c_str()), "replace {}",
                   policy::quoted(name));
    }

private:
    std::string path_;
    sys::Fd fd_;
};

class Application {
public:
    Application(const Changes& changes, const ApplyOptions& options)
        : changes_{changes}, options_{options}, top_{changes::open_folder(changes.folder)} {}

    std::map<std::string, std::string> run() {
        for (const auto& pattern : options_.leave)
            policy::at_place("leave", [&] { policy::check_pattern(pattern); });
        for (const auto& change : changes_.files) sort(change);
        hold_back_what_may_have_moved();
        refuse_conflicts();
        if (!due_.empty() || !changes_.folders_added.empty() || !changes_.folders_deleted.empty()) write();
        return left_alone_;
    }

private:
    void sort(const Change& change) {
        const HostFile host{top_.get(), policy::check_file_name(change.path)};
        if (change.after ? host.is(*change.after) : host.stamp().empty()) return;
        if (auto reason = why_left_alone(change, options_); !reason.empty()) {
            left_alone_[change.path] = std::move(reason);
        } else {
            due_.push_back(&change);
        }
    }

    /// A file that was renamed shows as a deletion and an addition. If the addition is not made, the file
    /// would be lost.
    void hold_back_what_may_have_moved() {
        std::set<std::string_view> withheld;
        for (const auto& change : changes_.files) {
            if (!change.after || !left_alone_.contains(change.path)) continue;
            if (const auto& bytes = change.after->data; bytes && !bytes->empty()) withheld.insert(*bytes);
        }
        const bool lacks_a_file = std::ranges::any_of(
            changes_.omitted, [](const auto& each) { return each.second != "not a regular file"; });
        std::erase_if(due_, [&](const Change* change) {
            if (change->after || !change->before) return false;
            const auto& bytes = change->before->data;
            const bool is_held = lacks_a_file || (bytes && withheld.contains(*bytes));
            if (is_held) left_alone_[change->path] = "it may have been moved to a name that is left out";
            if (!is_held) deleted_.insert(change->path);
            return is_held;
        });
        left_alone_.insert(changes_.omitted.begin(), changes_.omitted.end());
    }

    [[nodiscard]] bool is_in_the_way(const std::string& path) const {
        for (auto part = sys::parent_of(path); part != "."; part = sys::parent_of(part)) {
            const HostFile host{top_.get(), part};
            if (host.is_in_a_mount || (host.status && !host.is_folder() && !deleted_.contains(part)))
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
        std::vector<std::string> names;
        for (const Change* change : due_) {
            if (change->conflict || HostFile{top_.get(), change->path}.stamp() != change->stamp ||
                (change->after && is_in_the_way(change->path)))
                names.push_back(policy::quoted(change->path));
        }
        if (names.empty()) return;
        throw PolicyError{sys::format(
            "nothing was applied: on the host, {}{} changed meanwhile, or something is in the way. "
            "To apply the rest, leave that out with `leave` or --leave",
            names.front(), names.size() > 1 ? sys::format(" and {} more", names.size() - 1) : "")};
    }

    [[nodiscard]] sys::Fd make_folders(const std::string& path) const {
        if (sys::Fd folder = sys::try_open_beneath(top_.get(), path, O_PATH | O_DIRECTORY)) return folder;
        const sys::Fd parent = make_folders(sys::parent_of(path));
        sys::Fd folder = sys::make_folders_beneath(parent.get(), sys::name_of(path));
        const auto like = sys::status_of(parent.get());
        static_cast<void>(::fchownat(folder.get(), "", like.st_uid, like.st_gid, AT_EMPTY_PATH) == 0);
        return folder;
    }

    void delete_file(const std::string& path) const {
        const HostFile host{top_.get(), path};
        if (host.is_file_or_link())
            sys::check(::unlinkat(host.parent.get(), host.name.c_str(), 0), "delete {}",
                       policy::quoted(path));
    }

    /// All that is to be deleted there, or for "" anywhere.
    void delete_within(const std::string& folder) const {
        const auto is_there = [&](const std::string& path) {
            return folder.empty() || sys::is_within(path, folder);
        };
        for (const auto& path : deleted_) {
            if (is_there(path)) delete_file(path);
        }
        for (auto path = changes_.folders_deleted.rbegin(); path != changes_.folders_deleted.rend(); ++path) {
            if (!is_there(*path)) continue;
            const HostFile host{top_.get(), *path};
            ::unlinkat(host.parent.get(), host.name.c_str(),
                       AT_REMOVEDIR);  // It stays if anything is left in it.
        }
    }

    void write() const {
        Stage stage{changes_.folder, top_.get()};
        for (std::size_t number = 0; number < due_.size(); ++number) {
            const auto& after = due_[number]->after;
            if (after)
                stage.put(
                    number, *after,
                    HostFile{top_.get(), due_[number]->path}.status.value_or(sys::status_of(top_.get())));
        }
        stage.put_names(due_);
        refuse_conflicts();  // That took time.

        // Deletions come last, so that a file that was moved is always in one place or the other.
        stage.is_needed = true;
        for (std::size_t number = 0; number < due_.size(); ++number) {
            const auto& path = due_[number]->path;
            if (!due_[number]->after) continue;
            for (auto part = sys::parent_of(path); part != "."; part = sys::parent_of(part)) {
                if (deleted_.contains(part)) delete_file(part);
            }
            if (HostFile{top_.get(), path}.is_folder()) delete_within(path);
            stage.move_into_place(number, make_folders(sys::parent_of(path)).get(), sys::name_of(path));
        }
        stage.is_needed = false;
        delete_within("");
        for (const auto& path : changes_.folders_added) {
            if (!HostFile{top_.get(), path}.status && !is_in_the_way(path) &&
                !protocol::Hiding{options_.leave}.covers(path))
                static_cast<void>(make_folders(path));
        }
    }

    const Changes& changes_;
    const ApplyOptions& options_;
    sys::Fd top_;
    std::vector<const Change*> due_;
    std::set<std::string> deleted_;
    std::map<std::string, std::string> left_alone_;
};

}  // namespace

std::map<std::string, std::string> Changes::apply(const ApplyOptions& options) const try {
    return Application{*this, options}.run();
} catch (const std::system_error& error) {
    throw HostError{
        sys::format("cannot apply the changes to {}: {}", policy::quoted(folder.native()), error.what())};
}

}  // namespace agentbox
