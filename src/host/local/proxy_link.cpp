#include "host/local/proxy_link.hpp"

#include <sys/socket.h>

#include "base/sys/text.hpp"
#include "host/local/cell_run.hpp"

namespace agentbox::host {

void ProxyLink::leave(CellRun& run) {
    if (!runs_.empty() && runs_.front() == &run) shut();
    runs_.remove(&run);
}

void ProxyLink::send(const protocol::ToCellProxy& message) {
    if (is_shut()) return;
    channel_.post(message);
    channel_.flush();
}

void ProxyLink::tighten(const protocol::Rules& rules) {
    send(rules);
}

std::uint64_t ProxyLink::flush(bool closes) {
    if (is_closing_) return flushes_asked_;
    is_closing_ = closes;
    send(protocol::FlushReports{closes});
    return ++flushes_asked_;
}

void ProxyLink::watch(sys::PollSet& events) {
    if (is_shut()) return;
    channel_.flush();
    events.watch(channel_.fd(), channel_.events(), [this] { receive(); });
}

void ProxyLink::receive() try {
    const protocol::Overloaded dispatch{
        [this](const protocol::Attempt& attempt) {
            runs_.back()->report_refusal(attempt);
            if (runs_.back()->is_stopped_by(attempt)) runs_.front()->stop(Outcome::stopped);
        },
        [this](protocol::WireRequest& request) {
            for (auto* text :
                 {&request.protocol, &request.host, &request.method, &request.path, &request.reason})
                *text = sys::escape_controls(*text);
            for (auto& name : request.secrets) name = sys::escape_controls(name);
            runs_.back()->report_request(request);
        },
        [this](const protocol::Alias& alias) {
            if (names_.size() < protocol::most_aliases)
                names_[alias.address.substr(0, 64)] = alias.name.substr(0, 256);
        },
        [this](const protocol::ReportsFlushed&) { ++flushed_; },
        [](const protocol::Failure& failure) { throw HostError{sys::escape_controls(failure.message)}; },
    };
    if (is_shut()) return;
    const bool is_open = channel_.fill();
    while (auto message = channel_.next()) std::visit(dispatch, *message);
    if (!is_open) give_up();
} catch (const std::runtime_error&) {
    give_up();
}

void ProxyLink::give_up() {
    if (!is_shut() && !(is_closing_ && flushed_ == flushes_asked_))
        runs_.back()->report_refusal({protocol::Rule::proxy_lost, "agentbox-proxy"});
    shut();
}

void ProxyLink::shut() {
    if (!is_shut())
        ::shutdown(channel_.release().get(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
}

protocol::Attempt ProxyLink::with_name(protocol::Attempt attempt) {
    if (attempt.rule != protocol::Rule::host_not_allowed) return attempt;
    receive();  // The proxy reports an address to the host before it gives it to the program.
    const auto colon = attempt.target.rfind(':');
    if (const auto known = names_.find(attempt.target.substr(0, colon)); known != names_.end())
        attempt.target.replace(0, colon, known->second);
    return attempt;
}

}  // namespace agentbox::host
