#include <netinet/in.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <list>
#include <string>
#include <vector>

#include "base/net/address.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "levels/guest/bridge.hpp"
#include "levels/microvm/microvm.hpp"
#include "levels/microvm/multiplexer.hpp"

namespace agentbox::levels {
namespace {

struct StartedVm {
    EngineProcess vmm;
    sys::Fd socket;
};

/// How long each VM may take to boot. One more is then tried, with the rest of the host's time for building a
/// cell.
constexpr std::array boot_timeouts = {std::chrono::seconds{30}, std::chrono::seconds{60}};

StartedVm launch(const std::vector<std::string>& argv) {
    auto [ours, theirs] = sys::make_socket_pair();
    return {EngineProcess{argv, std::move(theirs), layout::engine_channel}, std::move(ours)};
}

/// Whether `time` passes with no message from the VM, and with neither it nor the host gone. It reads
/// nothing.
bool stalls(StartedVm& vm, int host, sys::Clock::duration time) {
    bool is_silent = true;
    const auto on_activity = [&] { is_silent = false; };
    for (const auto deadline = sys::Clock::now() + time; is_silent && sys::Clock::now() < deadline;) {
        sys::PollSet events;
        vm.vmm.watch(events);
        events.watch(vm.socket.get(), POLLIN, on_activity);
        events.watch(host, POLLRDHUP, on_activity);
        events.wake_at(deadline);
        events.wait();
    }
    return is_silent;
}

/// Starts a VM, and replaces it if it stalls as it boots. An emulated kernel measures its timer against the
/// host's clock, and if the host pauses it just then, it turns the timer off and waits for ever.
StartedVm start_vm(const std::vector<std::string>& argv, int host) {
    for (const auto time : boot_timeouts) {
        auto vm = launch(argv);
        if (!stalls(vm, host, time)) return vm;
        vm.vmm.kill();
    }
    return launch(argv);
}

constexpr std::size_t most_lookups = 64;

/// The outer cell has only its loopback, on which nothing but the cell's proxy listens.
sys::Fd try_connect(const net::Endpoint& to, int type) {
    const auto address = net::to_socket_address(to);
    sys::Fd socket{::socket(to.address.is_v4() ? AF_INET : AF_INET6, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    sys::set_no_delay(socket.get());
    const bool began =
        ::connect(socket.get(), reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0 ||
        errno == EINPROGRESS;
    return began ? std::move(socket) : sys::Fd{};
}

vm::Setup move_inputs_aside(const protocol::Plan& inner, cell::CellResources& resources) {
    vm::Setup setup{inner,
                    {.inputs = {},
                     .runs_compiled_code = resources.runs_compiled_code,
                     .needs_proc = std::exchange(resources.needs_proc, false),
                     .is_session = std::exchange(resources.is_session, false),
                     .overlay = resources.workspace.layers.empty() ? "" : layout::workspace},
                    std::string(64, '\0')};
    for (auto& input : resources.inputs) {
        const auto place = sys::join(layout::guest_inputs, std::to_string(setup.spec.inputs.size()));
        setup.spec.inputs.push_back({place, std::exchange(input.at, place)});
    }
    sys::check(::getentropy(setup.entropy.data(), setup.entropy.size()), "draw entropy for a guest");
    return setup;
}

/// Makes the root that the guest sees. It hides /proc, which the VMM needs, but where a guest could read the
/// VMM's memory.
void mount_guest_root() {
    sys::attach_tree(sys::copy_tree(sys::open_path("/", O_PATH).get()).get(), layout::guest_root);
    // Two different empty folders, since a guest that saw one twice would take it to have moved.
    sys::bind(layout::engine_state, sys::join(layout::guest_root, "dev"));
    sys::bind(layout::empty_folder, sys::join(layout::guest_root, "proc"));
}

class Bridge {
public:
    Bridge(protocol::ChannelFromCell& host, sys::Fd to_guest, sys::Fd report, cell::EgressSetup* egress)
        : host_{host},
          channel_{std::move(to_guest), protocol::Peer::hostile},
          report_{std::move(report)},
          egress_{egress} {}

    void run(const vm::Setup& setup, EngineProcess& vmm) {
        channel_.post(setup);
        auto [ours, theirs] = sys::make_socket_pair();
        multiplexer_.attach(0, std::move(theirs));
        Forwarder forwarder{host_, std::move(ours),
                            [this](protocol::ToCell& message) { return intercept(message); }};
        while (!forwarder.is_over()) {
            sys::PollSet events;
            vmm.watch(events);
            watch_lookups(events);
            multiplexer_.watch(events);
            forwarder.watch(events);
            events.wait();
        }
        if (!forwarder.cell_has_replied()) vmm.throw_early_exit("the microVM");
    }

private:
    struct Lookup {
        std::string client;
        sys::Fd socket;
    };

    /// No descriptor can reach the guest, so the stream or authority that one stands for is sent ahead of its
    /// message.
    std::vector<sys::Fd> intercept(protocol::ToCell& message) {
        shift_expiry(message, -1);
        if (std::holds_alternative<protocol::ConnectProxy>(message)) {
            channel_.post(egress_->connect_proxy(host_.take_descriptor()));
            send_time();  // The proxy's certificates are new, and a spare VM's clock may have drifted.
        }
        if (carries_a_stream(message)) {
            channel_.post(vm::Open{last_stream_ += 2, {}});
            multiplexer_.attach(last_stream_, host_.take_descriptor());
        }
        return {};
    }

    void send_time() {
        channel_.post(
            vm::Time{std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count()});
    }

    void on_message(const vm::Message& message) {
        std::visit(protocol::Overloaded{
                       [this](const protocol::GuestReport& report) {
                           sys::check(::pwrite(report_.get(), &report, sizeof report, 0),
                                      "keep a guest's report");
                       },
                       [](const vm::Booted&) {},
                       [this](const vm::Time&) { send_time(); },
                       [this](const vm::Open& open) {
                           const auto to = net::parse_endpoint(open.address);
                           if (!to || open.stream % 2 == 0)
                               throw protocol::ProtocolError{"a stream that is not its own"};
                           multiplexer_.attach(open.stream, try_connect(*to, SOCK_STREAM));
                       },
                       [this](const vm::Datagram& query) { look_up(query); },
                       [](const auto&) { throw protocol::ProtocolError{"a message out of turn"}; },
                   },
                   message);
    }

    void look_up(const vm::Datagram& query) {
        const auto server = net::Address::parse("127.0.0.1").value_or(net::Address{});
        const auto& lookup = lookups_.emplace_back(
            Lookup{query.client.substr(0, sizeof(sockaddr_in6)), try_connect({server, 53}, SOCK_DGRAM)});
        ::send(lookup.socket.get(), query.bytes.data(), query.bytes.size(), MSG_DONTWAIT);
        if (lookups_.size() > most_lookups) lookups_.pop_front();
    }

    /// These handlers must run before the channel's, which may drop a look-up.
    void watch_lookups(sys::PollSet& events) {
        lookups_.remove_if([](const Lookup& lookup) { return !lookup.socket; });
        for (auto& lookup : lookups_) {
            events.watch(lookup.socket.get(), POLLIN, [this, &lookup] {
                std::array<char, 512> answer{};
                const auto size = ::recv(std::exchange(lookup.socket, {}).get(), answer.data(), answer.size(),
                                         MSG_DONTWAIT);
                if (size > 0)
                    channel_.post(
                        vm::Datagram{lookup.client, {answer.data(), static_cast<std::size_t>(size)}});
            });
        }
    }

    protocol::ChannelFromCell& host_;
    vm::Channel channel_;
    sys::Fd report_;
    cell::EgressSetup* egress_;
    Multiplexer multiplexer_{channel_, [this](const vm::Message& message) { on_message(message); }};
    vm::StreamId last_stream_ = 0;
    std::list<Lookup> lookups_;
};

}  // namespace

void bridge_to_microvm(const BridgePlan& plan, cell::CellResources resources,
                       protocol::ChannelFromCell& host) {
    const auto setup = move_inputs_aside(plan.inner, resources);
    mount_guest_root();
    const auto egress = cell::confine(plan.outer, resources).egress;
    sys::Fd report = std::exchange(resources, {}).report;
    auto [vmm, to_guest] = start_vm(plan.engine_argv, host.fd());
    Bridge{host, std::move(to_guest), std::move(report), egress.get()}.run(setup, vmm);
}

}  // namespace agentbox::levels
