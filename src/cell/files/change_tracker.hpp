#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "cell/files/listing.hpp"

namespace agentbox::cell {

/// Remembers a session's workspace from one step to the next.
///
/// A write through a mapping changes none of a file's times, and a write within one tick of the clock may not
/// either. So each file is hashed, and hashed again whenever it could have changed in one of those ways.
class ChangeTracker {
public:
    /// Keeps only what has changed since the last call, with its parent folders, and adds the files that have
    /// gone.
    void keep_only_changes(Listing& listing);

private:
    struct FileState {
        protocol::Node::Kind kind{};
        bool is_omitted = false;
        std::tuple<std::uint64_t, std::uint64_t, std::int64_t> stamp{};
        std::int64_t accessed = 0;
        std::optional<std::size_t> hash{};
        bool may_change_unseen = false;

        [[nodiscard]] bool is_file() const { return !is_omitted && kind == protocol::Node::Kind::file; }
    };

    class StateReader;

    std::map<std::string, FileState> states_;
};

}  // namespace agentbox::cell
