#include "features/overlay/renames.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/sys/path.hpp"
#include "features/overlay/binary_patch.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {
namespace {

/// A cell chooses the files, and comparing every pair is quadratic. Past this, the rest are not paired.
constexpr std::size_t most_lines_compared = 50'000'000;

/// A file that was added or deleted.
struct Candidate {
    const Change* change;
    std::string_view bytes;  ///< Empty for a host's file that was too large to read.
    bool is_link;
};

class RenameFinder {
public:
    explicit RenameFinder(const Changes& changes) : outside_{changes.outside_diff.get()} {
        for (const auto& change : changes.files) {
            const auto& version = change.after ? change.after : change.before;
            if (change.conflict || change.kind() == Change::Kind::modified || !version || version->data == "")
                continue;
            const auto bytes = version->data ? std::string_view{*version->data} : "";
            (change.after ? added_ : deleted_).push_back({&change, bytes, version->is_link});
        }
    }

    std::map<const Change*, Rename> take() {
        if (added_.empty() || deleted_.empty()) return {};
        // A folder's files keep their names when it moves, so those pairs are tried first.
        for (const bool by_name : {true, false}) pair_equal(by_name);
        pair_large();
        for (const bool by_name : {true, false}) pair_similar(by_name);
        return std::move(renames_);
    }

private:
    using LineHashes = std::vector<std::size_t>;

    static std::string name_for(const Candidate& file, bool by_name) {
        return by_name ? sys::name_of(file.change->path) : "";
    }

    bool try_pair(const Candidate& from, const Candidate& to, unsigned similarity) {
        if (from.is_link != to.is_link || renames_.contains(to.change) || !taken_.insert(from.change).second)
            return false;
        renames_.emplace(to.change, Rename{from.change, similarity});
        return true;
    }

    void pair_equal(bool by_name) {
        const auto key_of = [&](const Candidate& file) {
            return std::tuple{name_for(file, by_name), file.is_link, file.bytes};
        };
        std::multimap<std::tuple<std::string, bool, std::string_view>, Candidate> sources;
        for (const auto& from : deleted_) {
            if (!from.bytes.empty() && !taken_.contains(from.change)) sources.emplace(key_of(from), from);
        }
        for (const auto& to : added_) {
            const auto key = key_of(to);
            const auto found = sources.lower_bound(key);
            if (found != sources.end() && found->first == key && try_pair(found->second, to, 100))
                sources.erase(found);
        }
    }

    /// Of a host's file that was too large to read, only the id is known.
    void pair_large() {
        if (outside_ == nullptr) return;
        std::multimap<std::string, Candidate> sources;
        for (const auto& from : deleted_) {
            const auto id = outside_->large_file_ids.find(from.change->path);
            if (id != outside_->large_file_ids.end()) sources.emplace(id->second, from);
        }
        for (const auto& to : added_) {
            if (sources.empty() || renames_.contains(to.change)) continue;
            const auto found = sources.find(try_blob_id(to.bytes, outside_->id_size).value_or(""));
            if (found != sources.end() && try_pair(found->second, to, 100)) sources.erase(found);
        }
    }

    /// Sorted. Empty unless the file is text.
    const LineHashes& lines_in(const Candidate& file) {
        const auto [known, is_new] = lines_.try_emplace(file.change);
        if (!is_new || file.is_link || file.change->is_binary()) return known->second;
        for (auto rest = file.bytes; !rest.empty();) {
            const auto line = rest.substr(0, rest.find('\n'));
            known->second.push_back(std::hash<std::string_view>{}(line));
            rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        }
        std::ranges::sort(known->second);
        spend(known->second.size() * 8);
        return known->second;
    }

    unsigned similarity_of(const Candidate& from, const Candidate& to) {
        if (taken_.contains(from.change)) return 0;
        const auto& before = lines_in(from);
        const auto& after = lines_in(to);
        const auto [fewer, more] = std::minmax({before.size(), after.size()});
        if (fewer == 0 || fewer * 2 < more) return 0;
        LineHashes shared;
        std::ranges::set_intersection(before, after, std::back_inserter(shared));
        spend(more);
        return std::min<std::size_t>(shared.size() * 100 / more, 99);
    }

    void pair_similar(bool by_name) {
        std::multimap<std::string, Candidate> sources;
        for (const auto& from : deleted_) sources.emplace(name_for(from, by_name), from);
        for (const auto& to : added_) {
            if (renames_.contains(to.change)) continue;
            const Candidate* best = nullptr;
            unsigned best_similarity = 49;
            for (auto [source, end] = sources.equal_range(name_for(to, by_name));
                 source != end && budget_ > 0; ++source) {
                spend(8);
                const unsigned similarity = similarity_of(source->second, to);
                if (similarity <= best_similarity) continue;
                best = &source->second;
                best_similarity = similarity;
            }
            if (best != nullptr) try_pair(*best, to, best_similarity);
        }
    }

    void spend(std::size_t lines) { budget_ -= std::min(budget_, lines); }

    const OutsideDiff* outside_;
    std::vector<Candidate> added_;
    std::vector<Candidate> deleted_;
    std::map<const Change*, Rename> renames_;
    std::set<const Change*> taken_;
    std::unordered_map<const Change*, LineHashes> lines_;
    std::size_t budget_ = most_lines_compared;
};

}  // namespace

std::map<const Change*, Rename> find_renames(const Changes& changes) {
    return RenameFinder{changes}.take();
}

}  // namespace agentbox::overlay
