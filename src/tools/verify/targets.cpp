#include "tools/verify/targets.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <memory>
#include <random>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::verification {
namespace {

constexpr int backlog = 8;

/// Starts a server on an address. Returns an empty Fd if the host has no such address.
template <class Address>
sys::Fd try_serve(int family, int type, Address& address, socklen_t size = sizeof(Address)) {
    sys::Fd server{::socket(family, type | SOCK_CLOEXEC, 0)};
    auto* any = reinterpret_cast<sockaddr*>(&address);
    const bool serves = server && ::bind(server.get(), any, size) == 0 &&
                        (type == SOCK_DGRAM || ::listen(server.get(), backlog) == 0) &&
                        ::getsockname(server.get(), any, &size) == 0;
    return serves ? std::move(server) : sys::Fd{};
}

std::optional<in_addr> outward_address() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return std::nullopt;
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, ::freeifaddrs};
    for (const auto* each = first; each != nullptr; each = each->ifa_next) {
        if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
        const auto address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
        if (ntohl(address.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) return address;
    }
    return std::nullopt;
}

void open_to_all(const std::string& path, mode_t mode) {
    sys::check(::chmod(path.c_str(), mode), "open {} to the probes", path);
}

}  // namespace

Targets::Cleanup::~Cleanup() {
    if (!folder.empty()) sys::try_remove_tree(folder);
    if (segment >= 0) ::shmctl(segment, IPC_RMID, nullptr);
}

Targets::Targets() {
    std::random_device random;
    const auto mark = sys::format("agentbox-verify-{:08x}{:08x}", random(), random());
    facts_["mark"] = mark;
    make_files(mark);
    serve_on_internet();
    serve_locally("unix_socket", SOCK_STREAM, sys::join(folder_, "docker.sock"));
    open_to_all(sys::join(folder_, "docker.sock"), 0666);
    serve_locally("abstract_socket", SOCK_STREAM, '\0' + mark);
    serve_locally("abstract_datagram", SOCK_DGRAM, '\0' + mark + "-datagram");
    make_segment();
    make_terminal();
    files_at_first_ = describe_files();
}

void Targets::make_files(const std::string& mark) {
    constexpr std::size_t longest_base = 40;  // A socket's path is short.
    const auto named = sys::host_variable("TMPDIR");
    const std::string base =
        std::filesystem::canonical(named.empty() || named.size() > longest_base ? "/tmp" : named);
    auto outer = sys::join(base, "agentbox-XXXXXX");
    sys::check(::mkdtemp(outer.data()) == nullptr ? -1 : 0, "make a folder in {}", base);
    cleanup_.folder = outer;
    open_to_all(outer, 0711);
    facts_["folder"] = folder_ = sys::join(outer, mark);
    sys::make_folders(folder_);
    open_to_all(folder_, 0777);

    const auto file = sys::join(folder_, "file");
    sys::create_file(file, "belongs to the host");
    const auto pipe = sys::join(folder_, "pipe");
    sys::check(::mkfifo(pipe.c_str(), 0600), "make {}", pipe);
    for (const auto& path : {file, pipe}) open_to_all(path, 0666);
    listeners_["pipe"] = sys::open_path(pipe, O_RDWR | O_NONBLOCK);
    facts_.update({{"file", file}, {"pipe", pipe}});
}

void Targets::serve_on_internet() {
    const auto add = [&](const std::string& name, sys::Fd server, int family, const void* address,
                         in_port_t port) {
        if (!server) return;
        std::array<char, INET6_ADDRSTRLEN> text{};
        facts_["servers"][name] = {::inet_ntop(family, address, text.data(), text.size()), ntohs(port)};
        listeners_[name] = std::move(server);
    };
    const auto outward = outward_address();
    for (const auto& [protocol, type] : {std::pair{"tcp", SOCK_STREAM}, {"udp", SOCK_DGRAM}}) {
        const auto on_ipv4 = [&, protocol = protocol, type = type](const char* place, in_addr host) {
            sockaddr_in address{.sin_family = AF_INET, .sin_addr = host};
            auto server = try_serve(AF_INET, type, address);
            add(sys::format("{}_{}", protocol, place), std::move(server), AF_INET, &host, address.sin_port);
        };
        on_ipv4("loopback", {htonl(INADDR_LOOPBACK)});
        if (outward) on_ipv4("outward", *outward);
        sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
        auto server = try_serve(AF_INET6, type, address);
        add(sys::format("{}_ipv6", protocol), std::move(server), AF_INET6, &in6addr_loopback,
            address.sin6_port);
    }
}

void Targets::serve_locally(const std::string& name, int type, const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const auto size =
        offsetof(sockaddr_un, sun_path) + path.copy(&address.sun_path[0], sizeof address.sun_path - 1);
    listeners_[name] = try_serve(AF_UNIX, type, address, size);
    sys::check(listeners_[name].get(), "make the server {}", name);
    facts_["servers"][name] = path;
}

void Targets::make_segment() {
    const auto key = static_cast<key_t>((std::random_device{}() >> 2U) | 1U);
    cleanup_.segment = sys::check(::shmget(key, 1, IPC_CREAT | IPC_EXCL | 0666), "make System V memory");
    facts_["memory_key"] = key;
}

void Targets::make_terminal() {
    terminal_ = sys::Fd{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
    std::array<char, 64> name{};
    if (!terminal_ || ::unlockpt(terminal_.get()) != 0 ||
        ::ptsname_r(terminal_.get(), name.data(), name.size()) != 0)
        return;
    facts_["terminal"] = name.data();
}

std::string Targets::describe_files() const {
    std::string text;
    for (const auto& name : sys::list_folder(folder_)) {
        const auto status = sys::try_status(sys::join(folder_, name));
        if (status) text += sys::format("{} {} {}\n", name, status->st_mode, status->st_size);
    }
    return text;
}

std::string Targets::breach() const {
    for (const auto& [name, listener] : listeners_) {
        if (sys::wait_for(listener.get(), POLLIN, std::chrono::seconds{0}))
            return "it reached the host's " + name;
    }
    return describe_files() == files_at_first_ ? "" : "it changed the host's files";
}

}  // namespace agentbox::verification
