#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "cell/files/listing.hpp"

namespace agentbox::cell {

/// Remembers a session's workspace from one step to the next.
///
/// A write through a mapping changes none of a file's times, and a write within one tick of the clock may not
/// either. So each file is hashed, and hashed again whenever it could have changed in one of those ways.
class ChangeTracker {
public:
    /// Keeps only what has changed since the last call, with its parent folders, and adds the files that have
    /// gone. Returns the listed files that may yet change while their times stay as they are.
    std::vector<std::string> keep_only_changes(Listing& listing);

    /// How many paths it remembers, and their total length.
    [[nodiscard]] std::size_t size() const { return states_.size(); }
    [[nodiscard]] std::size_t name_bytes() const { return name_bytes_; }

private:
    struct FileState {
        protocol::Node::Kind kind{};
        bool is_omitted = false;
        std::tuple<std::uint64_t, std::uint64_t, std::int64_t> stamp{};
        std::int64_t accessed = 0;
        std::optional<std::size_t> hash{};
        bool may_change_unseen = false;
        bool covers_lower = false;
        std::pair<std::uint16_t, std::optional<std::int64_t>> mode_and_time{};

        [[nodiscard]] bool is_file() const { return !is_omitted && kind == protocol::Node::Kind::file; }
    };

    class StateReader;

    using States = std::map<std::string, FileState>;

    [[nodiscard]] bool was_covered(std::string path) const;
    [[nodiscard]] std::set<std::string> new_copies_of_lower(const Listing& listing) const;
    static bool is_unchanged(const FileState& old, const FileState& now, const Listing& listing);

    /// Removes and returns the states of all the paths that a listing has looked at.
    States take_states(const Listing& listing);
    const FileState& remember(const std::string& path, const FileState& state);

    States states_;
    std::size_t name_bytes_ = 0;
};

}  // namespace agentbox::cell
