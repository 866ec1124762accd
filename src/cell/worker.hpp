#pragma once

#include <functional>
#include <string>

#include "cell/landlock.hpp"
#include "protocol/cell_messages.hpp"
#include "protocol/plan.hpp"

namespace agentbox::cell {

/// The process that becomes the program. It is forked, confined, before there is a call for it.
class Worker {
public:
    Worker(const protocol::CellPlan& plan, const View& view, sys::Fd control)
        : plan_{plan}, view_{view}, init_{std::move(control), protocol::Peer::trusted} {}

    /// Where init could not confine it by confining itself.
    void confine();

    /// Waits for the call, enters its folder and applies the last restrictions.
    protocol::Start await_start();

    [[noreturn]] void exec(const protocol::Start& start);

    /// For a program that runs without exec: leaves it only the three standard descriptors.
    void detach();

    [[noreturn]] void fail(const protocol::FromCell& report);

private:
    const protocol::CellPlan& plan_;
    const View& view_;
    protocol::ChannelFromCell init_;
};

/// Runs in the worker, and does not return.
using WorkerMain = std::function<void(Worker&)>;

[[noreturn]] void exec_when_started(Worker& worker);

}  // namespace agentbox::cell
