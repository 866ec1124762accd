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

class RenameFinder {
public:
    explicit RenameFinder(const Changes& changes) : outside_{changes.outside_diff.get()} {
        for (const auto& change : changes.files) {
            const auto& version = change.after ? change.after : change.before;
            if (change.conflict || change.kind() == Change::Kind::modified || !version || version->data == "")
                continue;
            (change.after ? added_ : deleted_).push_back(&change);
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

    bool try_pair(const Change* from, const Change* to, unsigned similarity) {
        if (from->before->is_link != to->after->is_link || renames_.contains(to) ||
            !taken_.insert(from).second)
            return false;
        renames_.emplace(to, Rename{from, similarity});
        return true;
    }

    void pair_equal(bool by_name) {
        const auto key_of = [&](const Change* change, const Change::Version& version) {
            return std::tuple{by_name ? sys::name_of(change->path) : "", version.is_link,
                              std::string_view{*version.data}};
        };
        std::multimap<std::tuple<std::string, bool, std::string_view>, const Change*> sources;
        for (const Change* from : deleted_) {
            if (from->before->data && !taken_.contains(from))
                sources.emplace(key_of(from, *from->before), from);
        }
        for (const Change* to : added_) {
            if (!to->after->data) continue;
            const auto key = key_of(to, *to->after);
            const auto found = sources.lower_bound(key);
            if (found != sources.end() && found->first == key && try_pair(found->second, to, 100))
                sources.erase(found);
        }
    }

    /// Of a host's file that was too large to read, only the id is known.
    void pair_large() {
        std::multimap<std::string, const Change*> sources;
        for (const Change* from : deleted_) {
            if (outside_ != nullptr && outside_->large_file_ids.contains(from->path))
                sources.emplace(outside_->large_file_ids.at(from->path), from);
        }
        for (const Change* to : added_) {
            if (sources.empty() || !to->after->data || renames_.contains(to)) continue;
            const auto found = sources.find(try_blob_id(*to->after->data, outside_->id_size).value_or(""));
            if (found != sources.end() && try_pair(found->second, to, 100)) sources.erase(found);
        }
    }

    /// Sorted. Empty unless the version is text.
    const LineHashes& lines_in(const Change* change) {
        const auto [known, is_new] = lines_.try_emplace(change);
        const auto& version = change->after ? *change->after : *change->before;
        if (!is_new || version.is_link || change->is_binary()) return known->second;
        for (std::string_view rest = *version.data; !rest.empty();) {
            const auto line = rest.substr(0, rest.find('\n'));
            known->second.push_back(std::hash<std::string_view>{}(line));
            rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        }
        std::ranges::sort(known->second);
        spend(known->second.size() * 8);
        return known->second;
    }

    unsigned similarity_of(const Change* from, const Change* to) {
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
        std::multimap<std::string, const Change*> sources;
        for (const Change* from : deleted_) sources.emplace(by_name ? sys::name_of(from->path) : "", from);
        for (const Change* to : added_) {
            if (renames_.contains(to)) continue;
            Rename best{nullptr, 49};
            for (auto [source, end] = sources.equal_range(by_name ? sys::name_of(to->path) : "");
                 source != end && budget_ > 0; ++source) {
                spend(8);
                const unsigned similarity =
                    taken_.contains(source->second) ? 0 : similarity_of(source->second, to);
                if (similarity > best.similarity) best = {source->second, similarity};
            }
            if (best.from != nullptr) try_pair(best.from, to, best.similarity);
        }
    }

    void spend(std::size_t lines) { budget_ -= std::min(budget_, lines); }

    const OutsideDiff* outside_;
    std::vector<const Change*> added_;
    std::vector<const Change*> deleted_;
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
