#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "helpers/alerts/senders.hpp"

namespace agentbox::alerts {

/// Writes to the socket directly, because syslog(3) reports no failure and has no choice of socket.
Outbox::Send syslog_sender(const std::string& socket) {
    sockaddr_un address{.sun_family = AF_UNIX};
    struct stat status{};
    if (socket.size() >= sizeof address.sun_path || ::stat(socket.c_str(), &status) != 0 ||
        !S_ISSOCK(status.st_mode)) {
        throw PolicyError{
            sys::format("syslog: there is no socket at {}; start a syslog daemon, or name its socket",
                        sys::quoted(socket))};
    }
    socket.copy(&address.sun_path[0], socket.size());
    return [address](const protocol::Incident& incident) {
        const sys::Fd sender{sys::check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket")};
        const timeval patience{.tv_sec = 5};
        ::setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        const auto message = sys::format(
            "<{}>agentbox: {}", LOG_AUTHPRIV | (incident.is_critical ? LOG_ALERT : LOG_CRIT), incident.json);
        sys::check(::sendto(sender.get(), message.data(), message.size(), 0,
                            reinterpret_cast<const sockaddr*>(&address), sizeof address),
                   "send to syslog");
    };
}

}  // namespace agentbox::alerts
