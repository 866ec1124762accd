#include "changes/baseline.hpp"

#include <algorithm>
#include <ctime>
#include <thread>

#include <agentbox/job.hpp>

#include "changes/host_file.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox {
namespace changes {
namespace {

using Kind = protocol::Node::Kind;

constexpr std::uint64_t largest_read = mebibytes(4).bytes;
constexpr std::uint64_t most_read = mebibytes(128).bytes;

std::int64_t read_clock(clockid_t clock) {
    timespec time{};
    sys::check(::clock_gettime(clock, &time), "read the clock");
    return sys::nanoseconds_of(time);
}

/// Files get their times from the coarse clock. Once that has passed this moment, every change has a later
/// time.
std::int64_t sharp_moment() {
    const auto moment = read_clock(CLOCK_REALTIME);
    for (int tries = 0; tries < 100 && read_clock(CLOCK_REALTIME_COARSE) <= moment; ++tries)
        std::this_thread::sleep_for(std::chrono::microseconds{250});
    return moment;
}

auto identity_of(const std::string& path, const std::string& bytes) {
    return std::tuple{path, bytes.size(), std::hash<std::string>{}(bytes)};
}

}  // namespace

class Comparison {
public:
    Comparison(Baseline& baseline, Tree& upper)
        : baseline_{baseline},
          upper_{upper},
          top_{open_folder(baseline.folder_)},
          found_{.folder = baseline.folder_, .omitted = upper.omitted} {}

    Changes take() {
        for (auto& [path, entry] : upper_.entries) compare(path, entry);
        std::ranges::sort(found_.files, {}, &Change::path);
        std::ranges::sort(found_.folders_deleted);
        return std::move(found_);
    }

private:
    void compare(const std::string& path, Tree::Entry& entry) {
        const HostFile host{top_.get(), path};
        const auto kind = entry.node.kind;
        const bool is_folder = kind == Kind::folder || kind == Kind::fresh_folder;
        if (host.is_in_a_mount) return omit(path, "the host has a mount there");
        if (host.status && baseline_.hiding_.covers(path))
            return omit(path, "the host has a hidden file of that name");
        if (host.status && !host.is_folder() && !host.is_file_or_link())
            return omit(path, "the host's is not a regular file");
        // What is under a folder that has been replaced is all new, and is not marked as such again.
        if (kind == Kind::fresh_folder || (is_folder && fresh_.contains(sys::parent_of(path))))
            fresh_.insert(path);

        if (host.is_folder() && (!is_folder || fresh_.contains(path))) delete_inside(path, 1);
        if (host.is_folder() && !is_folder) found_.folders_deleted.push_back(path);
        if (is_folder && !host.is_folder()) found_.folders_added.push_back(path);
        if (is_folder || kind == Kind::gone) return add(path, host, std::nullopt);

        Change::Version after{std::move(entry.bytes), entry.node.mode & 0777U, kind == Kind::link};
        if (!host.is(after)) add(path, host, std::move(after));
    }

    void delete_inside(const std::string& folder, std::size_t depth) {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        if (!opened || depth > bounds::depth) return omit(folder, "what is in it cannot be listed");
        for (const auto& name : sys::list_folder(opened.get())) {
            const auto path = sys::join(folder, name);
            if (upper_.entries.contains(path) || upper_.omitted.contains(path) ||
                baseline_.hiding_.covers(path))
                continue;
            if (upper_.omitted.contains("."))
                return omit(folder, "too many files");  // They may have been made again.
            const HostFile host{opened.get(), name};
            if (!sys::is_utf8(name)) {
                omit(sys::to_valid_utf8(path), "its name is not UTF-8");
            } else if (host.is_folder()) {
                delete_inside(path, depth + 1);
                found_.folders_deleted.push_back(path);
            } else {
                add(path, host, std::nullopt);
            }
        }
    }

    void add(const std::string& path, const HostFile& host, std::optional<Change::Version> after) {
        Change change{.path = path, .after = std::move(after), .stamp = host.stamp()};
        if (host.status && host.is_file_or_link()) {
            const auto& before = change.before.emplace(host.version(std::min(largest_read, room_)));
            room_ -= std::min<std::uint64_t>(room_, before.data ? before.data->size() : 0);
            const bool was_ours = before.data && baseline_.offered_.contains(identity_of(path, *before.data));
            change.conflict = (sys::nanoseconds_of(host.status->st_ctim) > baseline_.moment_ ||
                               has_been_moved_here(path)) &&
                              !was_ours;
        }
        if (change.after && change.after->data)
            baseline_.offered_.insert(identity_of(path, *change.after->data));
        if (change.before || change.after) found_.files.push_back(std::move(change));
    }

    /// Renaming a folder moves its ctime alone, whereas a change to what is in it moves both times.
    [[nodiscard]] bool has_been_moved_here(const std::string& path) const {
        for (auto folder = sys::parent_of(path); folder != "."; folder = sys::parent_of(folder)) {
            const auto status = HostFile{top_.get(), folder}.status;
            const auto changed = status ? sys::nanoseconds_of(status->st_ctim) : 0;
            if (status && changed > baseline_.moment_ && changed != sys::nanoseconds_of(status->st_mtim))
                return true;
        }
        return false;
    }

    void omit(const std::string& path, const char* reason) { found_.omitted[path] = reason; }

    Baseline& baseline_;
    Tree& upper_;
    sys::Fd top_;
    Changes found_;
    std::set<std::string> fresh_;
    std::uint64_t room_ = most_read;
};

Baseline::Baseline(std::string folder, const std::vector<std::string>& hide)
    : folder_{std::move(folder)}, hiding_{hide}, moment_{sharp_moment()} {}

std::shared_ptr<Baseline> Baseline::branch() {
    auto other = std::make_shared<Baseline>(folder_, std::vector<std::string>{});
    const std::lock_guard lock{mutex_};
    other->hiding_ = hiding_;
    other->moment_ = moment_;
    other->offered_ = offered_;
    return other;
}

Changes Baseline::compare(Tree upper) {
    const std::lock_guard lock{mutex_};
    return Comparison{*this, upper}.take();
}

}  // namespace changes

std::string_view to_string(Change::Kind kind) {
    if (kind == Change::Kind::added) return "added";
    return kind == Change::Kind::modified ? "modified" : "deleted";
}

}  // namespace agentbox
