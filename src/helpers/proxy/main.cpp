// agentbox-proxy: a Sandbox's only route to the network. The main process reads nothing from a cell or a
// server. It forks a confined proxy for each cell, so that no task's secrets share a process with another's
// traffic.

#include <grp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/process.hpp"
#include "cell/walls/confine.hpp"
#include "cell/walls/privileges.hpp"
#include "helpers/proxy/cell_proxy.hpp"
#include "levels/seccomp/filter.hpp"

namespace agentbox::egress {
namespace {

using Host = protocol::Channel<protocol::FromProxy, protocol::ToProxy>;

constexpr unsigned nobody = 65534;
constexpr std::size_t stack_size = mebibytes(1).bytes;

void give_up_privileges() {
    if (::geteuid() == 0) {
        if (::setgroups(0, nullptr) == 0 && ::setresgid(nobody, nobody, nobody) == 0) {
            sys::check(::setresuid(nobody, nobody, nobody), "become nobody");
        } else if (errno != EPERM && errno != EINVAL) {  // Root in a user namespace may have no other user.
            sys::check(-1, "leave root's groups");
        }
    }
    cell::drop_all_privileges();
    cell::set_dumpable(false);
    cell::set_rlimit(RLIMIT_CORE, 1, "core dumps");
    cell::set_rlimit(RLIMIT_NOFILE, RLIM_INFINITY, "open files");
}

void shrink_stacks() {
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, stack_size);
    ::pthread_setattr_default_np(&attributes);
}

/// The paths that are read to resolve a name and to verify a certificate.
std::vector<std::string> readable_paths() {
    std::vector<std::string> paths{"/etc",
                                   "/lib",
                                   "/lib64",
                                   "/usr/lib",
                                   "/usr/lib64",
                                   "/var/lib/ca-certificates",
                                   "/usr/share/ca-certificates",
                                   "/usr/local/share/ca-certificates"};
    std::error_code missing;
    // Allow the whole folder of the link's target, since the file may be replaced there.
    const auto resolver = std::filesystem::canonical("/etc/resolv.conf", missing);
    if (!missing) paths.push_back(resolver.parent_path() == "/" ? resolver : resolver.parent_path());
    return paths;
}

void fork_cell_proxy(const ProxyConfig& config, const std::string& filter, std::chrono::seconds lifetime,
                     sys::Fd to_host, sys::Fd to_init) {
    const pid_t proxy = ::getpid();
    if (::fork() != 0) return;  // If it failed, the cell's init finds its socket closed.
    HostChannel host{std::move(to_host), protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] {
        sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "die with the proxy");
        if (::getppid() != proxy) return;
        sys::close_all_except({host.fd(), to_init.get()});
        const OwnAddresses own_addresses;
        cell::restrict_to_reading(cell::usable_landlock_version(), readable_paths());
        cell::load_filter(filter);
        serve_cell(config, own_addresses, lifetime, host, std::move(to_init));
    });
}

void serve(Host& host) {
    sys::close_all_except({protocol::helper_socket, protocol::host_handle});
    sys::check(::chdir("/"), "leave the host's folder");
    for (const int signal : {SIGPIPE, SIGCHLD}) sys::set_signal(signal, SIG_IGN);
    auto first = host.await();
    if (!first) return;
    const ProxyConfig config{std::get<protocol::ProxyPlan>(std::move(*first))};
    const auto filter = levels::compile_proxy_filter();
    // Issue one certificate now, so that OpenSSL loads all that it needs before a cell's proxy is confined.
    CertificateAuthority{std::chrono::seconds{0}}.certificate_for("localhost");
    shrink_stacks();
    give_up_privileges();
    host.send(protocol::ProxyReady{});

    for (bool is_open = true; is_open;) {
        while (const auto message = host.next()) {
            const std::chrono::seconds lifetime{
                std::get<protocol::StartCellProxy>(*message).lifetime_seconds};
            sys::Fd to_host = host.take_descriptor();
            fork_cell_proxy(config, filter, lifetime, std::move(to_host), host.take_descriptor());
        }
        sys::PollSet events;
        events.watch(host.fd(), POLLIN, [&] { is_open = host.fill(); });
        events.watch(protocol::host_handle, POLLIN, [&] { is_open = false; });
        events.wait();
    }
}

}  // namespace
}  // namespace agentbox::egress

int main() {
    using namespace agentbox;
    egress::Host host{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] { egress::serve(host); });
}
