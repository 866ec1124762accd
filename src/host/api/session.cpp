#include <agentbox/session.hpp>

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <sstream>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "host/local/socket_owner.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {
namespace {

using protocol::Action;

FileInfo::Type type_of(std::uint32_t mode) {
    using enum FileInfo::Type;
    if (S_ISREG(mode)) return file;
    if (S_ISDIR(mode)) return folder;
    return S_ISLNK(mode) ? link : other;
}

std::pair<sys::Fd, std::uint16_t> listen_on_loopback(std::uint16_t port) try {
    sys::Fd listener =
        sys::duplicate(sys::Fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)}.get());
    sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    auto* any = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const bool listens = ::bind(listener.get(), any, size) == 0 && ::listen(listener.get(), SOMAXCONN) == 0;
    sys::check(listens ? ::getsockname(listener.get(), any, &size) : -1, "listen on port {}", port);
    return {std::move(listener), ntohs(address.sin_port)};
} catch (const std::system_error& error) {
    throw HostError{error.what()};
}

}  // namespace

Session::Session(std::unique_ptr<host::SessionImpl> occupant) : occupant_{std::move(occupant)} {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

host::SessionImpl& Session::occupant() const {
    if (!occupant_) throw PolicyError{"this Session has been moved from"};
    return *occupant_;
}

Result Session::run(Job job, const std::stop_token& stop) {
    if (!job.argv.empty()) throw PolicyError{"run takes source; use exec for an argument list"};
    return start(std::move(job)).wait(stop);
}

Result Session::exec(Job job, const std::stop_token& stop) {
    if (job.argv.empty()) throw PolicyError{"argv: the list is empty; name a program, or use run for source"};
    return start(std::move(job)).wait(stop);
}

Call Session::start(Job job) {
    return sys::as_host_error([&] { return occupant().start(std::move(job)); });
}

std::shared_ptr<Call> Session::spawn(Job job) {
    return sys::as_host_error([&] { return occupant().spawn(std::move(job)); });
}

std::string Session::read_file(const std::string& path, ByteSize max_bytes) {
    return occupant().run_errand(Action::read_file, path, {}, std::min(max_bytes, bounds::input));
}

void Session::write_file(const std::string& path, std::string bytes) {
    occupant().run_errand(Action::write_file, path, std::move(bytes));
}

std::vector<FileInfo> Session::list_files(const std::string& path) {
    std::vector<FileInfo> files;
    std::istringstream rows{occupant().run_errand(Action::list_folder, path)};
    FileInfo file;
    for (std::int64_t time = 0; rows >> file.mode >> file.size >> time && rows.get() == ' ' &&
                                std::getline(rows, file.name, '\0');) {
        file.type = type_of(file.mode);
        file.mode &= 07777U;
        file.modified = std::chrono::system_clock::time_point{std::chrono::nanoseconds{time}};
        files.push_back(file);
    }
    return files;
}

void Session::remove(const std::string& path, Recursive recursive) {
    occupant().run_errand(recursive == Recursive::yes ? Action::remove_tree : Action::remove, path);
}

std::uint16_t Session::forward(std::uint16_t port, std::uint16_t host_port) {
    if (port == 0) throw PolicyError{"port: give from 1 to 65535"};
    const auto* planner = occupant().planner();
    if (planner == nullptr) throw PolicyError{R"(forward: isolation = "remote" carries no ports)"};
    if (planner->plan().cell.process) throw PolicyError{R"(forward: isolation = "process" has no loopback)"};
    auto [listener, chosen] = listen_on_loopback(host_port);
    host::require_socket_owners(listener.get());
    occupant().note("forward", {std::to_string(port), std::to_string(chosen)});
    occupant().occupancy().forward(std::move(listener), port);
    occupant().engine().wake();
    return chosen;
}

void Session::tighten(const std::vector<NetworkRule>& allow) {
    occupant().tighten(allow);
}

Changes Session::changes() {
    return occupant().changes();
}

Session Session::branch() {
    return start_branch().wait();
}

PendingSession Session::start_branch() {
    return PendingSession{occupant().branch()};
}

Result Session::close() {
    return occupant().close();
}

bool Session::is_closed() const {
    return !occupant_ || occupant_->is_closed();
}

}  // namespace agentbox
