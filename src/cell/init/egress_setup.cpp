#include "cell/init/egress_setup.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/net/address.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "cell/observe/name_server.hpp"

namespace agentbox::cell {
namespace {

constexpr const char* authorities = "trust/ca.pem";
constexpr const char* java_authorities = "cacerts";
constexpr const char* system_authorities = "/etc/ssl/certs/ca-certificates.crt";

enum class Reuse : bool { no, yes };

sys::Fd try_bind_all_addresses(std::uint16_t port, Reuse reuse) {
    sys::Fd socket{::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};  // It takes IPv4 too.
    const auto any = net::Address::from_bytes(std::string(socket ? sizeof(in6_addr) : sizeof(in_addr), '\0'));
    if (!socket) socket = sys::Fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    const int on = reuse == Reuse::yes ? 1 : 0;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const auto address = net::to_socket_address({any, port});
    const bool is_bound =
        ::bind(socket.get(), reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0;
    return is_bound ? std::move(socket) : sys::Fd{};
}

void mount_read_only(const std::string& part, const std::string& at) {
    sys::bind(sys::join(layout::trust_folder, part), at);
    sys::seal_tree(sys::open_path(at, O_PATH).get());
}

}  // namespace

EgressSetup::EgressSetup(const protocol::CellPlan& plan)
    : ports_{plan.proxied_ports.begin(), plan.proxied_ports.end()} {
    sys::mount_new("tmpfs", layout::trust_folder, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755,size=8m");
    folder_ = sys::open_path(layout::trust_folder, O_PATH);
    for (const char* part : {"trust", "secrets"}) sys::make_folders_beneath(folder(), part, 0755);
    if (plan.has_secret_files) mount_read_only("secrets", layout::secret_files);
    if (!plan.proxied_ports.empty()) {
        sys::open_at(folder(), authorities, O_WRONLY | O_CREAT, 0644);
        if (::access(system_authorities, F_OK) == 0) mount_read_only(authorities, system_authorities);
        sys::open_at(folder(), java_authorities, O_WRONLY | O_CREAT, 0644);
        for (const auto& store : plan.java_trust_stores) {
            if (::access(store.c_str(), F_OK) == 0) mount_read_only(java_authorities, store);
        }
        sockets_.push_back(bind_name_server());
    }
    mount_read_only("trust", layout::trust_folder);  // Last: it covers the writable mount.
    for (const auto port : ports_) {
        // Connections inherit SO_REUSEADDR, so they do not keep a server from binding a released port.
        const int socket = sockets_.emplace_back(try_bind_all_addresses(port, Reuse::yes)).get();
        sys::check(socket < 0 ? -1 : ::listen(socket, SOMAXCONN), "listen on the cell's port {}", port);
        if (std::ranges::count(plan.unneeded_ports, port) > 0)
            unneeded_listeners_[port] = sys::duplicate(socket);
    }
}

/// A listener that is shut down still holds its port, so this waits until the cell's proxy has closed it too.
void EgressSetup::release_port(std::uint16_t port) {
    const auto listener = unneeded_listeners_.find(port);
    if (listener == unneeded_listeners_.end()) return;
    ::shutdown(listener->second.get(), SHUT_RDWR);
    unneeded_listeners_.erase(listener);
    ports_.erase(port);
    const auto deadline = sys::Clock::now() + std::chrono::seconds{1};
    while (!try_bind_all_addresses(port, Reuse::no) && sys::Clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
}

protocol::Trust EgressSetup::connect_proxy(sys::Fd proxy) {
    protocol::Channel<protocol::Sockets, protocol::Trust> channel{std::move(proxy), protocol::Peer::trusted};
    const auto listeners = static_cast<std::uint32_t>(sockets_.size() - 1);
    channel.send({listeners}, std::exchange(sockets_, {}));
    const auto trust = channel.await();
    if (!trust)
        throw HostError{"agentbox-proxy ended before the program could start; the next call starts another"};
    sys::write_all(sys::open_at(folder(), authorities, O_WRONLY).get(), trust->certificates);
    sys::write_all(sys::open_at(folder(), java_authorities, O_WRONLY).get(), trust->java_store);
    // A preloaded module read ca.pem while it was empty, but searches the folder for each connection.
    sys::check(::symlinkat("ca.pem", folder(), sys::join("trust", trust->file_name).c_str()),
               "name the cell's authority");
    return *trust;
}

void EgressSetup::put_secret(const protocol::PutSecret& secret) {
    const sys::Clock::time_point expiry{std::chrono::nanoseconds{secret.expiry.value_or(0)}};
    if (secret.expiry && expiry <= sys::Clock::now()) return;
    const auto path = sys::join("secrets", secret.name);
    sys::Fd file = sys::open_at(folder(), path, O_WRONLY | O_CREAT | O_EXCL, 0400);
    sys::write_all(file.get(), secret.bytes);
    if (secret.expiry) expiries_.emplace(expiry, std::pair{path, std::move(file)});
}

void EgressSetup::watch(sys::PollSet& events) {
    for (; !expiries_.empty() && expiries_.begin()->first <= sys::Clock::now();
         expiries_.erase(expiries_.begin())) {
        const auto& [path, file] = expiries_.begin()->second;
        // Truncate it too, in case a program holds it open.
        sys::check(::ftruncate(file.get(), 0) == 0 ? ::unlinkat(folder(), path.c_str(), 0) : -1,
                   "remove a secret that has expired");
    }
    if (!expiries_.empty()) events.wake_at(expiries_.begin()->first);
}

}  // namespace agentbox::cell
