#include "host/local/spawner_process.hpp"

#include <sys/socket.h>

#include "base/launcher/helper_process.hpp"
#include "base/sys/process.hpp"

namespace agentbox::host {
namespace {

constexpr auto spawner_exit_timeout = std::chrono::seconds{20};

std::string encode_without_discovered_parts(protocol::Plan plan) {
    protocol::Plan discovered;
    protocol::swap_discovered_parts(plan, discovered);
    std::string bytes;
    protocol::encode(protocol::ToSpawner{std::move(plan)}, bytes);
    return bytes;
}

}  // namespace

bool differ_only_in_discovered_parts(const protocol::Plan& one, const protocol::Plan& other) {
    return encode_without_discovered_parts(one) == encode_without_discovered_parts(other);
}

SpawnerProcess::SpawnerProcess(protocol::Plan plan) : first_plan_{std::move(plan)} {
    auto [pid, socket] = launcher::start_helper("agentbox-spawner");
    handle_ = sys::duplicate(sys::open_process(pid).get());
    channel = {std::move(socket), protocol::Peer::trusted};
    channel.post(first_plan_);
    channel.flush();
}

bool SpawnerProcess::try_complete(const protocol::Plan& whole) {
    if (!differ_only_in_discovered_parts(first_plan_, whole)) return false;
    channel.post(whole);
    return true;
}

SpawnerProcess::~SpawnerProcess() {
    ::shutdown(channel.fd(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
    try {
        if (!sys::wait_for(handle_.get(), POLLIN, spawner_exit_timeout)) sys::kill_process(handle_.get());
    } catch (const std::system_error&) {
        sys::kill_process(handle_.get());
    }
    sys::reap_process(handle_.get());
}

}  // namespace agentbox::host
