#include "helpers/git/object_check.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/sys/format.hpp"
#include "helpers/git/object_links.hpp"
#include "helpers/git/recorded_files.hpp"

namespace agentbox::git {
namespace {

using Root = protocol::CheckObjects::Root;
using Side = ObjectStore::Side;

/// Collects the cell's objects that the host needs. The host is taken to have all that its own refer to.
class NeededObjects {
public:
    explicit NeededObjects(ObjectStore& store) : store_{store} {}

    /// Throws BadObject, and then adds nothing.
    void add(Wanted root) {
        const auto count_before = needed_.size();
        try {
            for (std::vector waiting{std::move(root)}; !waiting.empty();) {
                const Wanted next = std::move(waiting.back());
                waiting.pop_back();
                visit(next, waiting);
            }
        } catch (const BadObject&) {
            for (; needed_.size() > count_before; needed_.pop_back()) types_.erase(needed_.back().id);
            throw;
        }
    }

    [[nodiscard]] const std::vector<Wanted>& all() const { return needed_; }

private:
    void visit(const Wanted& wanted, std::vector<Wanted>& waiting) {
        if (!types_.contains(wanted.id)) {
            auto type = store_.type_on_host(wanted.id);
            if (!type) {
                const auto object = store_.try_read(wanted.id, Side::cell);
                if (!object) throw BadObject{sys::format("object {} is missing or damaged", wanted.id)};
                std::ranges::move(links_of(*object, wanted.id), std::back_inserter(waiting));
                needed_.push_back(wanted);
                type = object->type;
            }
            types_.emplace(wanted.id, *type);
        }
        const auto type = types_.at(wanted.id);
        if (type != wanted.type && type != GIT_OBJECT_ANY && wanted.type != GIT_OBJECT_ANY)
            throw BadObject{
                sys::format("object {} is no {}", wanted.id, ::git_object_type2string(wanted.type))};
    }

    ObjectStore& store_;
    std::vector<Wanted> needed_;
    std::unordered_map<std::string, git_object_t> types_;
};

/// A commit's parents, or a tag's target.
std::vector<std::string> history_behind(const Object& object, const std::string& id) {
    std::vector<std::string> ids;
    if (object.type != GIT_OBJECT_COMMIT && object.type != GIT_OBJECT_TAG) return ids;
    for (auto& link : links_of(object, id)) {
        if (link.type == GIT_OBJECT_COMMIT || link.type == GIT_OBJECT_TAG) ids.push_back(std::move(link.id));
    }
    return ids;
}

/// The history of the host's refs, walked only as far as is needed. A commit that the host merely stores, as
/// after an amend, is not in it.
class HostHistory {
public:
    HostHistory(ObjectStore& store, const std::vector<std::string>& tips)
        : store_{store}, seen_{tips.begin(), tips.end()}, waiting_{seen_.begin(), seen_.end()} {}

    bool has(const std::string& id) {
        if (!store_.type_on_host(id)) return false;
        for (; !seen_.contains(id) && !waiting_.empty(); waiting_.pop_front()) {
            if (seen_.size() > most_walked) return true;
            const auto object = store_.try_read(waiting_.front(), Side::host);
            if (!object) continue;  // A shallow clone's history ends early.
            for (auto& parent : parents_of(*object, waiting_.front())) {
                if (seen_.insert(parent).second) waiting_.push_back(std::move(parent));
            }
        }
        return seen_.contains(id);
    }

private:
    static constexpr std::size_t most_walked = 200'000;

    /// An odd old commit of the host's is no reason to refuse the cell's.
    static std::vector<std::string> parents_of(const Object& object, const std::string& id) try {
        return history_behind(object, id);
    } catch (const BadObject&) {
        return {};
    }

    ObjectStore& store_;
    std::unordered_set<std::string> seen_;
    std::deque<std::string> waiting_;
};

/// Each comes after its parents.
std::vector<protocol::NewCommit> find_new_commits(ObjectStore& store, const protocol::CheckObjects& job) {
    HostHistory known{store, job.host_tips};
    std::unordered_set<std::string> seen;
    std::vector<protocol::NewCommit> commits;
    std::vector<std::variant<std::string, protocol::NewCommit>> waiting;
    for (const auto& [id, kind] : job.roots) {
        if (kind == Root::Kind::branch || kind == Root::Kind::other_ref) waiting.emplace_back(id);
    }
    while (!waiting.empty()) {
        auto next = std::move(waiting.back());
        waiting.pop_back();
        if (auto* commit = std::get_if<protocol::NewCommit>(&next)) {
            commits.push_back(std::move(*commit));
            continue;
        }
        const auto& id = std::get<std::string>(next);
        if (!seen.insert(id).second || known.has(id)) continue;
        auto object = store.try_read(id, Side::host);
        if (!object) object = store.try_read(id, Side::cell);
        if (!object) continue;
        if (object->type == GIT_OBJECT_COMMIT) waiting.emplace_back(describe_commit(*object, id));
        for (auto& parent : history_behind(*object, id)) waiting.emplace_back(std::move(parent));
    }
    return commits;
}

/// Those of the new commits that are in the history of `tip`.
std::set<std::string> new_commits_behind(ObjectStore& store, const std::string& tip,
                                         const std::vector<protocol::NewCommit>& commits) {
    std::set<std::string> others;
    for (const auto& commit : commits) others.insert(commit.id);
    std::set<std::string> behind;
    for (std::vector waiting{tip}; !waiting.empty();) {
        const auto id = std::move(waiting.back());
        waiting.pop_back();
        if (others.erase(id) == 0) continue;
        behind.insert(id);
        auto object = store.try_read(id, Side::host);
        if (!object) object = store.try_read(id, Side::cell);
        if (object) std::ranges::move(history_behind(*object, id), std::back_inserter(waiting));
    }
    return behind;
}

}  // namespace

void check_objects(const protocol::CheckObjects& job,
                   const std::function<void(const protocol::FromGitHelper&)>& report) {
    const auto store = job.id_size == protocol::sha1_size ? open_sha1_store(job) : open_sha256_store(job);
    NeededObjects needed{*store};
    std::unordered_set<std::string> unusable;
    for (const auto& [id, kind] : job.roots) {
        if (kind == Root::Kind::logged && unusable.contains(id)) continue;
        const auto commit_or_any = kind == Root::Kind::branch ? GIT_OBJECT_COMMIT : GIT_OBJECT_ANY;
        try {
            needed.add({id, kind == Root::Kind::staged ? GIT_OBJECT_BLOB : commit_or_any});
        } catch (const BadObject&) {
            if (kind != Root::Kind::logged) throw;
            report(protocol::UnusableObject{*unusable.insert(id).first});
        }
    }
    store->copy(needed.all());
    const auto commits = find_new_commits(*store, job);
    std::for_each(commits.rbegin(), commits.rend(), report);
    report_recorded_files(*store, job, commits, new_commits_behind(*store, job.head_after, commits), report);
}

}  // namespace agentbox::git
