// Puts several sessions on one private network.

#include <algorithm>

#include "base/launcher/helper_process.hpp"
#include "base/protocol/link_messages.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "host/planning/planner.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {
namespace host {

void SessionImpl::check_can_link_with(const SessionImpl& other) const {
    static_cast<void>(local_planner("link"));
    if (!has_image_root())
        throw PolicyError{"link: each session needs filesystem.image, with a user or a writable root"};
    if (is_linked_) throw PolicyError{"link: a session can be linked only once; name them all together"};
    if (own_job_.tenant != other.own_job_.tenant)
        throw PolicyError{"link: the sessions belong to different tenants"};
    if (standing_ && standing_ != Standing::trusted)
        throw PolicyError{"link: a provisional agent's session has no network"};
}

void SessionImpl::join_network(LinkNetwork request) {
    is_linked_ = true;
    Job job{.argv = request.network.names};
    if (!run_step(std::move(job), std::move(request), "link").ok()) state_->throw_if_closed();
}

}  // namespace host

namespace {

void check_host_name(const std::string& name) {
    if (name.empty() || name.size() > 253 ||
        sys::lowercase(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") !=
            std::string::npos)
        throw PolicyError{sys::format("link: {} is not a host name", sys::quoted(name))};
}

void run_linker(std::vector<sys::Fd> sockets) {
    auto [pid, socket] = launcher::start_helper("agentbox-link");
    const sys::Fd process = sys::open_process(pid);
    protocol::Channel<protocol::LinkCells, protocol::FromLinker> linker{std::move(socket),
                                                                        protocol::Peer::hostile};
    const auto count = static_cast<std::uint32_t>(sockets.size());
    linker.send({count}, std::move(sockets));
    const auto answer = linker.await();
    sys::reap_process(process.get());
    if (!answer) throw HostError{"link: agentbox-link ended unexpectedly"};
    if (const auto* failure = std::get_if<protocol::Failure>(&*answer))
        throw HostError{"link: " + failure->message};
}

}  // namespace

void link(const std::map<std::string, Session*>& sessions) {
    std::vector<host::SessionImpl*> cells;
    std::vector<std::string> names;
    std::string hosts = "\n";
    for (const auto& [name, session] : sessions) {
        check_host_name(name);
        names.push_back(sys::lowercase(name));
        if (session == nullptr) throw PolicyError{sys::format("link: {} has no session", sys::quoted(name))};
        auto* cell = &detail::SessionAccess::impl_of(*session);
        if (std::ranges::count(cells, cell) == 0) cells.push_back(cell);
        cell->check_can_link_with(*cells.front());
        hosts += sys::format(
            "{} {}\n", protocol::linked_address_text(std::ranges::find(cells, cell) - cells.begin()), name);
    }
    if (cells.size() == 1)
        hosts = sys::replace_all(hosts, "\n" + protocol::linked_address_text(0) + " ", "\n127.0.0.1 ");
    if (cells.empty() || cells.size() > protocol::most_linked_cells)
        throw PolicyError{sys::format("link: give from 1 to {} sessions", protocol::most_linked_cells)};
    const auto addresses = static_cast<std::uint32_t>(cells.size() == 1 ? 0 : cells.size());
    sys::as_host_error([&] {
        std::vector<sys::Fd> sockets;
        for (auto* cell : cells) {
            auto [ours, theirs] = sys::make_socket_pair();
            sockets.push_back(std::move(ours));
            cell->join_network({protocol::JoinNetwork{hosts, addresses, names},
                                std::make_shared<sys::Fd>(std::move(theirs))});
        }
        run_linker(std::move(sockets));
    });
}

}  // namespace agentbox
