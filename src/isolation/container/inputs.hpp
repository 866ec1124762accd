#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "isolation/container/identity.hpp"
#include "isolation/container/survey.hpp"
#include "sys/fd.hpp"
#include "sys/poll_set.hpp"

namespace agentbox::isolation {

/// Turns declared paths into trees of mounts that a cell can read, whoever owns them, and do no more with.
///
/// A read-only bind would still let a cell connect to a socket in it, or use a pipe. So a folder is shown
/// through an overlay, whose inodes are its own. Where no overlay can be made, those that exist are covered.
class Inputs {
public:
    Inputs(Identity& identity, std::uint64_t most_copied) : identity_{identity}, most_copied_{most_copied} {}

    /// A new unattached tree. Throws PolicyError if the path cannot be shown.
    sys::Fd open(const std::string& path);

private:
    sys::Fd tree_for(int source, const std::string& path);
    sys::Fd folder_tree(int source, const std::string& path);
    const Survey& recent_survey(int folder);
    bool make_readable(int tree, bool all_public);
    sys::Fd copied(int source);
    sys::Fd try_overlay(const std::string& lower);
    sys::Fd assemble(sys::Fd base, const std::vector<std::pair<std::string, sys::Fd>>& parts);
    std::string new_place();

    struct RememberedSurvey {
        Survey survey;
        sys::Clock::time_point expiry;
    };

    Identity& identity_;
    std::uint64_t most_copied_;
    unsigned places_ = 0;
    std::map<std::pair<dev_t, ino_t>, RememberedSurvey> surveys_;
};

}  // namespace agentbox::isolation
