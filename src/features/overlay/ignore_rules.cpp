#include "features/overlay/ignore_rules.hpp"

#include <algorithm>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/binary_patch.hpp"
#include "features/overlay/git_files.hpp"
#include "features/overlay/git_state.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

constexpr auto largest_ignore_file = mebibytes(1);
constexpr auto time_to_match = std::chrono::minutes{2};

sys::Fd try_follow(int folder, std::string_view path) {
    return sys::Fd{::openat(folder, std::string{sys::trim(path)}.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
}

/// Opens the git folder of a working tree of the host, wherever its `.git` leads.
sys::Fd try_open_git_folder(int top, const std::string& work_tree) {
    const sys::Fd folder = sys::try_open_beneath(top, work_tree, O_PATH | O_DIRECTORY);
    if (!folder) return {};
    constexpr std::string_view key = "gitdir: ";
    const auto text = read_git_file(folder.get(), ".git");
    sys::Fd found = try_follow(folder.get(), text.starts_with(key) ? text.substr(key.size()) : ".git");
    return found && sys::try_status("HEAD", found.get()) ? std::move(found) : sys::Fd{};
}

/// The bytes of a path that lead to what is in this folder.
std::uint32_t length_of_way_into(const std::string& folder) {
    return folder == "." ? 0 : folder.size() + 1;
}

}  // namespace

IgnoreRules::IgnoreRules(const CellView& cell) : cell_{cell}, outer_top_{sys::duplicate(cell.top())} {
    if (!try_open_git_folder(cell.top(), ".")) find_outer_repository();
}

/// As git does, this stays on one file system, and does not trust another user's repository.
void IgnoreRules::find_outer_repository() {
    const auto own = sys::status_of(cell_.top());
    const auto whole = path_of_folder(cell_.top());
    for (auto folder = whole; folder.size() > 1;) {
        folder = sys::parent_of(folder);
        sys::Fd opened = try_follow(AT_FDCWD, folder + "/.");
        if (!opened || sys::status_of(opened.get()).st_dev != own.st_dev) return;
        const sys::Fd git_folder = try_open_git_folder(opened.get(), ".");
        if (!git_folder) continue;
        if (sys::status_of(git_folder.get()).st_uid != own.st_uid) return;
        outer_top_ = std::move(opened);
        prefix_ = whole.substr(sys::join(folder, "").size());
        return;
    }
}

std::string IgnoreRules::long_path(const std::string& path) const {
    return path == "." ? prefix_ : path_in(prefix_, path);
}

std::optional<std::string> IgnoreRules::overlay_path(const std::string& long_path) const {
    if (long_path == prefix_) return ".";
    if (prefix_ != "." && !sys::is_within(long_path, prefix_)) return std::nullopt;
    return long_path.substr(length_of_way_into(prefix_));
}

IgnoreRules::Repository* IgnoreRules::repository_at(const std::string& folder) {
    const auto [known, is_new] = repositories_.try_emplace(folder);
    auto& repository = known->second;
    if (!is_new) return repository ? &*repository : nullptr;
    Repository found{try_open_git_folder(outer_top_.get(), folder)};
    if (const auto path = overlay_path(folder))
        found.cell_git_folder = git_folder_of(cell_.top(), *path).value_or(path_in(*path, ".git"));
    if (found.git_folder) {
        const auto common = read_git_file(found.git_folder.get(), "commondir");
        found.common_folder = try_follow(found.git_folder.get(), common.empty() ? "." : common);
    } else if (cell_.written(found.cell_git_folder + "/HEAD") == nullptr) {
        return nullptr;
    }
    return &repository.emplace(std::move(found));
}

void IgnoreRules::read_indexes(Repository& repository) const {
    if (std::exchange(repository.has_read_indexes, true)) return;
    const auto add = [&](std::optional<GitIndex> index, bool is_the_hosts) {
        repository.tracks_all = repository.tracks_all || !index;
        if (!index) return;
        for (auto& entry : index->entries) {
            const auto id = is_the_hosts ? entry.status_and_hash.substr(GitIndex::status_size) : "";
            repository.tracked.try_emplace(repository.tracked.end(), std::move(entry.name), id);
        }
    };
    if (const int folder = repository.git_folder.get(); repository.git_folder)
        add(parse_index(read_git_file(folder, "index"), CellView{folder, Tree{}}, "."), true);
    if (const auto* index = cell_.written(repository.cell_git_folder + "/index"))
        add(parse_index(*index, cell_, repository.cell_git_folder), false);
}

/// Every repository around the path counts, or `git init` in a folder would untrack its files. A folder is
/// tracked if a file in it is.
bool IgnoreRules::is_tracked(const std::string& path) {
    for (auto folder = path; folder != ".";) {
        folder = sys::parent_of(folder);
        Repository* const repository = repository_at(folder);
        if (repository == nullptr || (!repository->git_folder && scope_of(folder, Side::cell).is_ignored))
            continue;
        read_indexes(*repository);
        const auto name = path.substr(length_of_way_into(folder));
        if (repository->tracks_all || repository->tracked.contains(name) ||
            !inside(repository->tracked, name).empty())
            return true;
    }
    return false;
}

bool IgnoreRules::is_stored_by_git(const std::string& path, std::string_view bytes) {
    const auto whole = long_path(path);
    for (auto folder = whole; folder != ".";) {
        folder = sys::parent_of(folder);
        Repository* const repository = repository_at(folder);
        if (repository == nullptr) continue;
        read_indexes(*repository);
        const auto id = value_at(repository->tracked, whole.substr(length_of_way_into(folder)));
        if (!id.empty()) return try_blob_id(bytes, id.size()) == sys::to_hex(id);
    }
    return false;
}

std::size_t IgnoreRules::id_size() const {
    const sys::Fd folder = try_open_git_folder(outer_top_.get(), ".");
    return id_size_in(folder ? read_git_file(folder.get(), "config") : "");
}

std::string IgnoreRules::gitignore_in(const std::string& folder, Side side) const {
    const auto whole = path_in(folder, ".gitignore");
    if (const auto path = overlay_path(whole); path && side == Side::cell) {
        if (const auto* written = cell_.written(*path))
            return std::string{written->view().substr(0, largest_ignore_file.bytes + 1)};
        if (!cell_.shows_the_hosts(*path)) return {};
    }
    return read_git_file(outer_top_.get(), whole);
}

void IgnoreRules::add_rules(Scope& scope, const std::string& folder, const std::string& text) {
    if (text.empty()) return;
    if (text.size() > largest_ignore_file.bytes) throw GitDataError{"a file of them is over 1 MiB"};
    const auto [file, is_new] = file_numbers_.try_emplace(text, file_numbers_.size() + 1);
    if (is_new) helper().post(protocol::IgnoreFile{text});
    scope.files.push_back({file->second, length_of_way_into(folder)});
}

const IgnoreRules::Scope& IgnoreRules::scope_of(const std::string& folder, Side side) {
    auto& scopes = scopes_.at(static_cast<std::size_t>(side));
    if (const auto known = scopes.find(folder); known != scopes.end()) return known->second;
    Scope scope = folder == "." ? Scope{} : scope_of(sys::parent_of(folder), side);
    scope.is_ignored = scope.is_ignored || matches(scope, folder + '/');
    // An overlay of an ignored folder is a project of its own, and not something to pass over.
    if (folder == prefix_ && scope.is_ignored) scope = {};

    // A clone that a build makes among its output is ignored with it.
    const Repository* const repository = repository_at(folder);
    if (repository != nullptr && (repository->git_folder || !scope.is_ignored || is_tracked(folder))) {
        scope = {.files = {{0, length_of_way_into(folder)}}};
        if (repository->common_folder)
            add_rules(scope, folder, read_git_file(repository->common_folder.get(), "info/exclude"));
    }
    if (!scope.is_ignored && !scope.files.empty()) add_rules(scope, folder, gitignore_in(folder, side));
    return scopes.emplace(folder, std::move(scope)).first->second;
}

bool IgnoreRules::matches(const Scope& scope, std::string path) {
    if (scope.files.empty()) return false;
    helper().post(protocol::IgnoreQuery{std::move(path), scope.files});
    const auto answer = helper().receive();
    if (!std::holds_alternative<protocol::IgnoreAnswer>(answer)) throw GitDataError{"a message out of turn"};
    return std::get<protocol::IgnoreAnswer>(answer).is_ignored;
}

GitHelper& IgnoreRules::helper() {
    if (helper_) return *helper_;
    helper_ = std::make_unique<GitHelper>(sys::Clock::now() + time_to_match);
    protocol::MatchIgnores job{sys::host_variable("HOME"),
                               sys::host_variable("XDG_CONFIG_HOME"),
                               sys::host_variable("GIT_CONFIG_GLOBAL"),
                               {}};
    if (job.config_home.empty() && !job.home.empty()) job.config_home = job.home + "/.config";
    if (const Repository* const outermost = repository_at(".");
        outermost != nullptr && outermost->common_folder)
        job.repository_config = path_of_folder(outermost->common_folder.get()) + "/config";
    helper_->post(job);
    return *helper_;
}

bool IgnoreRules::ignores(const std::string& path, bool is_folder, Side side) try {
    const auto whole = long_path(path);
    if (failure_ || path == "." || is_tracked(whole)) return false;
    if (is_folder) return scope_of(whole, side).is_ignored;
    const Scope& scope = scope_of(sys::parent_of(whole), side);
    return scope.is_ignored || matches(scope, whole);
} catch (const std::runtime_error& error) {
    failure_ = error.what();
    return false;
}

}  // namespace agentbox::overlay
