#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include <agentbox/changes.hpp>

#include <memory>
#include "protocol/cell_messages.hpp"
#include "protocol/hiding.hpp"

namespace agentbox::changes {

/// All that a cell sent of one folder. Its names have been checked, and parents sort before what is in them.
struct Tree {
    struct Entry {
        protocol::Node node;
        std::string bytes;
    };
    std::map<std::string, Entry> entries;
    std::map<std::string, std::string> omitted;
};

/// A host's folder as it was when an overlay was laid on it. Nothing is copied or walked: a file has changed
/// since if its ctime, which nobody can set, is later.
class Baseline {
public:
    Baseline(std::string folder, const std::vector<std::string>& hide);

    /// For a branch. What either applies from here on is, to the other, a change on the host.
    [[nodiscard]] std::shared_ptr<Baseline> branch();

    /// `upper` is what the cell has written.
    [[nodiscard]] Changes compare(Tree upper);

private:
    friend class Comparison;

    std::string folder_;
    protocol::Hiding hiding_;
    std::int64_t moment_;
    std::mutex mutex_;
    std::set<std::tuple<std::string, std::size_t, std::size_t>>
        offered_;  ///< Path, size and hash. It may have been applied.
};

}  // namespace agentbox::changes
