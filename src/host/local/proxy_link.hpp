#pragma once

#include <list>
#include <map>

#include "base/protocol/proxy_messages.hpp"

namespace agentbox::host {

class CellRun;

/// The host's connection to one cell's proxy. The proxy's reports go to the most recently joined run that has
/// not left. In a session, the runs are the session's own and those of its steps.
class ProxyLink {
public:
    explicit ProxyLink(sys::Fd socket) : channel_{std::move(socket), protocol::Peer::hostile} {}

    [[nodiscard]] int fd() const { return channel_.fd(); }

    /// The proxy serves nothing before this.
    void start(const protocol::ProxySecrets& secrets) { send(secrets); }

    void join(CellRun& run) { runs_.push_back(&run); }
    void leave(CellRun& run);

    void watch(sys::PollSet& events);
    void tighten(const protocol::Rules& rules);
    void set_linked_names(const std::vector<std::string>& names) { send(protocol::LinkedNames{names}); }

    /// Asks the proxy to report all that the cell has done so far, and with `closes` to end. Returns a number
    /// for has_flushed.
    std::uint64_t flush(bool closes);
    [[nodiscard]] bool has_flushed(std::uint64_t number) const { return is_shut() || flushed_ >= number; }

    /// Ends the proxy. Unless it was closing anyway, that is reported as a violation.
    void give_up();

    /// Replaces the attempt's address with its host name. The proxy gives each name a unique address, and
    /// init sees only that address.
    protocol::Attempt with_name(protocol::Attempt attempt);

private:
    [[nodiscard]] bool is_shut() const { return channel_.fd() < 0; }
    void send(const protocol::ToCellProxy& message);
    void receive();
    void shut();

    protocol::Channel<protocol::ToCellProxy, protocol::FromCellProxy> channel_;
    std::list<CellRun*> runs_;
    std::map<std::string, std::string> names_;
    std::uint64_t flushes_asked_ = 0;
    std::uint64_t flushed_ = 0;
    bool is_closing_ = false;
};

}  // namespace agentbox::host
