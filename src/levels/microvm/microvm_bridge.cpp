#include <netinet/in.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <list>

#include "base/net/address.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "levels/guest/forwarder.hpp"
#include "levels/microvm/microvm.hpp"
#include "levels/microvm/switchboard.hpp"
#include "levels/microvm/vm_start.hpp"

namespace agentbox::levels {
namespace {

constexpr std::size_t most_lookups = 64;

/// The outer cell has only its loopback, on which nothing but the gate listens.
sys::Fd try_connect(const net::Endpoint& to, int type) {
    const auto address = net::to_socket_address(to);
    sys::Fd socket{::socket(to.address.is_v4() ? AF_INET : AF_INET6, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    sys::set_no_delay(socket.get());
    const bool began =
        ::connect(socket.get(), reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0 ||
        errno == EINPROGRESS;
    return began ? std::move(socket) : sys::Fd{};
}

line::Setup move_inputs_aside(const protocol::Plan& inner, cell::Materials& materials) {
    line::Setup setup{inner,
                      {.inputs = {},
                       .runs_compiled_code = materials.runs_compiled_code,
                       .needs_proc = std::exchange(materials.needs_proc, false),
                       .is_session = std::exchange(materials.is_session, false),
                       .overlay = materials.layers.empty() ? "" : layout::workspace},
                      std::string(64, '\0')};
    for (auto& input : materials.inputs) {
        const auto place = sys::join(layout::guest_inputs, std::to_string(setup.spec.inputs.size()));
        setup.spec.inputs.push_back({place, std::exchange(input.at, place)});
    }
    sys::check(::getentropy(setup.entropy.data(), setup.entropy.size()), "draw entropy for a guest");
    return setup;
}

/// The VMM needs its /proc, where a guest could read the VMM's own memory.
void set_root_apart() {
    sys::attach_tree(sys::copy_tree(sys::open_path("/", O_PATH).get()).get(), layout::guest_root);
    // Two empty folders, since a guest would take one that it sees twice to have moved.
    sys::bind(layout::engine_state, sys::join(layout::guest_root, "dev"));
    sys::bind(layout::empty_folder, sys::join(layout::guest_root, "proc"));
}

class Bridge {
public:
    Bridge(protocol::ChannelFromCell& host, sys::Fd to_guest, sys::Fd report, cell::Provisions* provisions)
        : host_{host},
          line_{std::move(to_guest), protocol::Peer::hostile},
          report_{std::move(report)},
          provisions_{provisions} {}

    void run(const line::Setup& setup, EngineProcess& vmm) {
        line_.post(setup);
        auto [ours, theirs] = sys::make_socket_pair();
        board_.attach(0, std::move(theirs));
        Forwarder forwarder{host_, std::move(ours),
                            [this](protocol::ToCell& message) { return inspect(message); }};
        while (!forwarder.is_over()) {
            sys::PollSet events;
            vmm.watch(events);
            watch_lookups(events);
            board_.watch(events);
            forwarder.watch(events);
            events.wait();
        }
        if (!forwarder.cell_has_spoken()) vmm.throw_for_its_end("the microVM");
    }

private:
    struct Lookup {
        std::string client;
        sys::Fd socket;
    };

    /// What a message's descriptor stands for goes ahead of it on the line.
    std::vector<sys::Fd> inspect(protocol::ToCell& message) {
        shift_expiry(message, -1);
        if (std::holds_alternative<protocol::ConnectProxy>(message)) {
            line_.post(provisions_->join(host_.take_descriptor()));
            send_time();  // The gate's certificates are new, and a spare's clock may have drifted.
        }
        if (carries_a_stream(message)) {
            line_.post(line::Open{last_stream_ += 2, {}});
            board_.attach(last_stream_, host_.take_descriptor());
        }
        return {};
    }

    void send_time() {
        line_.post(line::Time{
            std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count()});
    }

    void hear(const line::Message& message) {
        std::visit(protocol::Overloaded{
                       [this](const protocol::GuestReport& report) {
                           sys::check(::pwrite(report_.get(), &report, sizeof report, 0),
                                      "keep a guest's report");
                       },
                       [](const line::Booted&) {},
                       [this](const line::Time&) { send_time(); },
                       [this](const line::Open& open) {
                           const auto to = net::parse_endpoint(open.address);
                           if (!to || open.stream % 2 == 0)
                               throw protocol::ProtocolError{"a stream that is not its own"};
                           board_.attach(open.stream, try_connect(*to, SOCK_STREAM));
                       },
                       [this](const line::Datagram& query) { look_up(query); },
                       [](const auto&) { throw protocol::ProtocolError{"a message out of turn"}; },
                   },
                   message);
    }

    void look_up(const line::Datagram& query) {
        const auto server = net::Address::parse("127.0.0.1").value_or(net::Address{});
        const auto& lookup = lookups_.emplace_back(
            Lookup{query.client.substr(0, sizeof(sockaddr_in6)), try_connect({server, 53}, SOCK_DGRAM)});
        ::send(lookup.socket.get(), query.bytes.data(), query.bytes.size(), MSG_DONTWAIT);
        if (lookups_.size() > most_lookups) lookups_.pop_front();
    }

    /// These handlers run before the line's, which may drop a look-up.
    void watch_lookups(sys::PollSet& events) {
        lookups_.remove_if([](const Lookup& lookup) { return !lookup.socket; });
        for (auto& lookup : lookups_) {
            events.watch(lookup.socket.get(), POLLIN, [this, &lookup] {
                std::array<char, 512> answer{};
                const auto size = ::recv(std::exchange(lookup.socket, {}).get(), answer.data(), answer.size(),
                                         MSG_DONTWAIT);
                if (size > 0)
                    line_.post(
                        line::Datagram{lookup.client, {answer.data(), static_cast<std::size_t>(size)}});
            });
        }
    }

    protocol::ChannelFromCell& host_;
    line::Channel line_;
    sys::Fd report_;
    cell::Provisions* provisions_;
    Switchboard board_{line_, [this](const line::Message& message) { hear(message); }};
    line::StreamId last_stream_ = 0;
    std::list<Lookup> lookups_;
};

}  // namespace

void bridge_to_microvm(const Nesting& nesting, cell::Materials materials, protocol::ChannelFromCell& host) {
    const auto setup = move_inputs_aside(nesting.inner, materials);
    set_root_apart();
    const auto provisions = cell::confine(nesting.outer, materials).provisions;
    sys::Fd report = std::exchange(materials, {}).report;
    auto [vmm, to_guest] = start_vm(nesting.engine, host.fd());
    Bridge{host, std::move(to_guest), std::move(report), provisions.get()}.run(setup, vmm);
}

}  // namespace agentbox::levels
