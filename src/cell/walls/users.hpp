#pragma once

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"

// A cell that has root and other users.
//
// Its mounts, network and other namespaces belong to the template's user namespace. Init sets them up, and
// then moves to a child of that user namespace which owns nothing. So no capability that is left, whether
// init's or a program's, is good for anything but the cell's own files and processes.
namespace agentbox::cell {

/// The user namespace that init will move to. Make it while the template's /proc is still in view.
class OwnUsers {
public:
    explicit OwnUsers(const protocol::UserPlan& plan);

    /// Moves there, and keeps only the capabilities that init needs to watch over every user's programs.
    void enter() const;

private:
    const protocol::UserPlan& plan_;
    sys::Fd namespace_;
    sys::Fd settings_;
};

/// In a worker: keeps no more than root has in Docker.
void keep_only_roots_capabilities();

/// In a worker: becomes the program's user. Unless root is granted, it can then gain nothing.
void become_user(const protocol::UserPlan& plan, const protocol::Account& account);

}  // namespace agentbox::cell
