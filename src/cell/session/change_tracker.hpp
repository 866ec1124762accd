#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "cell/files/listing.hpp"

namespace agentbox::cell::session {

/// Remembers a session's workspace from one step to the next.
///
/// A write through a mapping moves none of a file's times, and nor may one within a tick of the clock. So
/// each file's contents are hashed, and hashed again whenever they could have changed in such a way.
class ChangeTracker {
public:
    /// Leaves only what has changed since the last time, and the folders around it. Adds the files that have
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

}  // namespace agentbox::cell::session
