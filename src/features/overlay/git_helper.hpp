#pragma once

#include <stdexcept>

#include "base/protocol/git_messages.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::overlay {

/// Git's data in a cell cannot be used. The message says why.
class GitDataError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// A running agentbox-git. It reads a cell's data, so what it sends is hostile too.
class GitHelper {
public:
    /// After `deadline`, sending and receiving throw GitDataError, as they do if the helper fails.
    explicit GitHelper(sys::Clock::time_point deadline);
    ~GitHelper();
    AGENTBOX_IMMOVABLE(GitHelper);

    /// The message goes with the next receive().
    void post(const protocol::ToGitHelper& message) { channel_.post(message); }
    protocol::FromGitHelper receive();

private:
    sys::Clock::time_point deadline_;
    sys::Fd handle_;
    protocol::Channel<protocol::ToGitHelper, protocol::FromGitHelper> channel_{sys::Fd{},
                                                                               protocol::Peer::hostile};
};

}  // namespace agentbox::overlay
