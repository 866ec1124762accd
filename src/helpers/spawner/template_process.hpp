#pragma once

#include <string>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/process.hpp"
#include "levels/container/level.hpp"

namespace agentbox::levels {

/// The spawner's handle on a template: an unprivileged process that cells are cloned from, and die with.
class TemplateProcess {
public:
    TemplateProcess(protocol::CellKind kind, const protocol::Plan& plan, Level& level, int cgroup);
    ~TemplateProcess();
    AGENTBOX_IMMOVABLE(TemplateProcess);

    /// Moves it to another v2 group.
    void move_to(int cgroup) const;

    /// The pipe of its stdout and stderr. It must be read, so that the template never blocks.
    [[nodiscard]] int output() const { return output_.get(); }
    void read_output();

    /// The end of what it printed, to explain its death.
    std::string final_output();

    protocol::Channel<protocol::ToTemplate, protocol::FromTemplate> channel{sys::Fd{},
                                                                            protocol::Peer::trusted};

private:
    int ending_signal_;
    pid_t pid_ = 0;
    sys::Fd handle_;
    sys::Fd output_;
    std::string printed_;
};

}  // namespace agentbox::levels
