#pragma once

#include <list>
#include <map>

#include "base/protocol/proxy_messages.hpp"

namespace agentbox::host {

class Run;

/// The host's end of one cell's gate. It passes what the gate reports to the run that joined last, of those
/// that have not left: a session's own, and each of its steps.
class ProxyLink {
public:
    ProxyLink(sys::Fd socket, const protocol::ProxySecrets& grant);

    void join(Run& run) { runs_.push_back(&run); }
    void leave(Run& run);

    void watch(sys::PollSet& events);
    void tighten(const protocol::Rules& rules);

    /// Returns a ticket, which is settled once all that the cell has done so far has been reported.
    std::uint64_t settle(bool closes);
    [[nodiscard]] bool is_settled(std::uint64_t ticket) const { return is_shut() || settled_ >= ticket; }

    /// Ends the gate, and says so unless it was closing.
    void lose();

    /// An attempt as init saw it, with any alias turned back into its name.
    protocol::Attempt with_name(protocol::Attempt attempt);

private:
    [[nodiscard]] bool is_shut() const { return channel_.fd() < 0; }
    void send(const protocol::ToCellProxy& message);
    void hear();
    void shut();

    protocol::Channel<protocol::ToCellProxy, protocol::FromCellProxy> channel_;
    std::list<Run*> runs_;
    std::map<std::string, std::string> names_;
    std::uint64_t asked_ = 0;
    std::uint64_t settled_ = 0;
    bool is_closing_ = false;
};

}  // namespace agentbox::host
