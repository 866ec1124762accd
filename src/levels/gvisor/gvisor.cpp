#include "levels/gvisor/gvisor.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "cell/init/init.hpp"
#include "cell/session/session.hpp"
#include "levels/guest/forwarder.hpp"
#include "levels/gvisor/gvisor_walls.hpp"

namespace agentbox::levels {
namespace {

using Json = nlohmann::json;
using Descriptors = std::vector<sys::Fd>;

struct Setup {
    protocol::CellPlan plan;
    std::vector<std::string> inputs;
    bool needs_proc = false;
    bool is_session = false;
    AGENTBOX_FIELDS(plan, inputs, needs_proc, is_session)
};

/// The root is cached as if nothing else changed it. A place with a mount of its own is not.
Json mounts_for(const Setup& setup) {
    Json mounts = Json::array();
    const auto bind = [&](const std::string& place, const char* access) {
        if (!sys::is_utf8(place)) throw PolicyError{R"(read: isolation = "gvisor" needs paths in UTF-8)"};
        mounts.push_back({{"destination", place},
                          {"type", "bind"},
                          {"source", place},
                          {"options", {"rbind", access, "nosuid", "nodev"}}});
    };
    for (const char* place : layout::scratch) bind(place, "rw");
    for (const auto& place : setup.inputs) bind(place, "ro");
    if (setup.plan.has_secret_files) bind(layout::secret_files, "ro");
    for (const char* place : {layout::engine_state, "/sys"})
        mounts.push_back({{"destination", place}, {"type", "tmpfs"}, {"options", Json::array({"ro"})}});
    return mounts;
}

void write_bundle(const Setup& setup) {
    Json command = layout::guest_command;
    command.push_back("gvisor");
    // To mount, to map root, and to add an address.
    const Json needed = Json::array({"CAP_SYS_ADMIN", "CAP_SETFCAP", "CAP_NET_ADMIN"});
    const Json config{
        {"ociVersion", "1.0.2"},
        {"root", {{"path", "/"}}},  // It is read-only already, and locked against runsc's remount.
        {"hostname", layout::host_name},
        {"process",
         {{"args", command},
          {"cwd", layout::workspace},
          {"user", {{"uid", 0}, {"gid", 0}}},
          {"capabilities", {{"bounding", needed}, {"effective", needed}, {"permitted", needed}}},
          {"noNewPrivileges", true}}},
        {"mounts", mounts_for(setup)},
        {"linux", Json::object()}};
    sys::create_file(sys::join(layout::engine_state, "config.json"), config.dump());
}

}  // namespace

void bridge_to_gvisor(const Nesting& nesting, cell::Materials materials, protocol::ChannelFromCell& host) {
    const auto provisions = cell::confine_around_gvisor(nesting.outer, materials).provisions;
    Setup setup{nesting.inner.cell, {}, materials.needs_proc, materials.is_session};
    for (const auto& input : std::exchange(materials, {}).inputs) setup.inputs.push_back(input.at);
    write_bundle(setup);

    auto [ours, theirs] = sys::make_socket_pair();
    EngineProcess runsc{nesting.engine, std::move(theirs), STDIN_FILENO};
    protocol::Channel<Setup, Setup> first{std::move(ours), protocol::Peer::hostile};
    first.send(setup);

    Forwarder forwarder{
        host, first.release(), [&](protocol::ToCell& message) -> std::optional<Descriptors> {
            if (carries_a_stream(message) || std::holds_alternative<protocol::InputFile>(message))
                return protocol::descriptor_list(host.take_descriptor());
            if (const auto* secret = std::get_if<protocol::PutSecret>(&message)) {
                provisions->put(*secret);
            } else if (std::holds_alternative<protocol::ConnectProxy>(message)) {
                provisions->join(host.take_descriptor());
            } else {
                return Descriptors{};
            }
            return std::nullopt;
        }};
    while (!forwarder.is_over()) {
        sys::PollSet events;
        runsc.watch(events);
        forwarder.watch(events);
        if (provisions) provisions->watch(events);
        events.wait();
    }
    if (!forwarder.cell_has_spoken()) runsc.throw_for_its_end("runsc");
}

void be_init_of_gvisor() {
    if (::getpid() != 1) throw HostError{"it is not the first process of a guest"};
    protocol::Channel<Setup, Setup> first{sys::duplicate(STDIN_FILENO), protocol::Peer::trusted};
    const auto setup = first.await();  // Nothing follows it until the cell is ready.
    if (!setup) ::_exit(0);
    protocol::ChannelFromCell host{first.release(), protocol::Peer::trusted};
    protocol::live_and_exit(host, [&] {
        cell::leave_template(host.fd());
        cell::Materials materials{.needs_proc = setup->needs_proc, .is_session = setup->is_session};
        for (const auto& place : setup->inputs) materials.inputs.push_back({place, {}});
        auto retained = cell::confine_in_gvisor(setup->plan, materials);
        cell::serve(setup->plan, std::move(materials), std::move(retained), host,
                    {.session_main = cell::session::serve});
    });
}

}  // namespace agentbox::levels
