// agentbox-spawner: the private child of a Sandbox that builds its cells. It is also a guest's first process.

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/sys/check.hpp"
#include "helpers/spawner/spawner.hpp"
#include "levels/gvisor/gvisor.hpp"
#include "levels/microvm/microvm.hpp"

namespace {

using namespace agentbox;

void forget_host_settings() {
    sys::close_all_except({protocol::helper_socket, protocol::host_handle});
    sys::check(::chdir("/"), "leave the host's folder");
    ::umask(022);
    rlimit descriptors{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &descriptors), "read the limit on descriptors");
    descriptors.rlim_cur = descriptors.rlim_max;
    sys::check(::setrlimit(RLIMIT_NOFILE, &descriptors), "raise the limit on descriptors");
}

void run() {
    levels::ChannelFromSpawner host{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    try {
        forget_host_settings();
        if (auto plan = host.await())
            levels::Spawner{host, std::get<protocol::Plan>(std::move(*plan))}.serve();
    } catch (const std::exception& error) {
        host.post(protocol::to_failure(error));
        host.flush();
    }
}

}  // namespace

int main(int argc, char** argv) {
    try {
        const std::string_view guest = argc > 1 ? argv[1] : "";
        if (guest == "gvisor") levels::run_gvisor_init();
        if (guest == "microvm") levels::run_microvm_init(run);
        run();
    } catch (const std::exception& error) {
        static_cast<void>(
            std::fprintf(stderr, "agentbox-spawner is started by libagentbox alone: %s\n", error.what()));
        return 1;
    }
}
