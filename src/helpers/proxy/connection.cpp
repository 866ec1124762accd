#include "helpers/proxy/connection.hpp"

#include <sys/socket.h>

#include "base/sys/format.hpp"
#include "helpers/proxy/leak_filter.hpp"
#include "helpers/proxy/stream.hpp"
#include "helpers/proxy/transaction.hpp"
#include "helpers/proxy/upstream.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::egress {
namespace {

using protocol::Rule;

constexpr char tls_handshake = 0x16;
constexpr auto time_for_refusal = std::chrono::seconds{5};
constexpr const char* localhost = "localhost";

bool is_loopback(const std::string& host) {
    const auto address = net::Address::parse(host);
    return address && net::is_loopback(*address);
}

}  // namespace

Connection::Connection(ProxyState& state, sys::Fd socket, Destination to, bool is_one_too_many)
    : state_{state},
      program_{std::move(socket), cancellation_},
      is_one_too_many_{is_one_too_many},
      to_{std::move(to)} {
    // The cell resolves "localhost" itself, so the proxy sees only the address.
    const auto rules = state_.rules();
    if (is_loopback(to_.host) && rules->judge_connection(to_, Protocol::https) &&
        rules->names({localhost, to_.port}))
        to_.host = localhost;
}

bool Connection::has_hung_up() const {
    return sys::wait_for(program_.fd(), POLLRDHUP, sys::Clock::duration::zero());
}

void Connection::enforce_tightening(const RuleSet& before, const RuleSet& now) {
    const std::lock_guard lock{mutex_};
    if ((request_info_ ? now.judge_request(to_, *request_info_)
                       : now.judge_connection(to_, Protocol::https)) ||
        now.handling(to_) != before.handling(to_) || now.names(to_) != before.names(to_))
        cut();
}

void Connection::set_request_info(std::optional<RequestInfo> request_info) {
    const std::lock_guard lock{mutex_};
    request_info_ = std::move(request_info);
}

void Connection::check_name(const std::optional<Destination>& given, std::string_view as) {
    if (given == to_) return;
    if (!server_ && is_loopback(to_.host) && given == Destination{localhost, to_.port} &&
        state_.rules()->names(*given)) {
        const std::lock_guard lock{mutex_};
        to_.host = localhost;
        return;
    }
    const auto other = given ? given->to_text() : "missing or malformed";
    throw Refused{{Rule::names_differ, sys::format("its {} is {}, which does not agree", as, other)},
                  sys::format("{} {} at ", as, other)};
}

void Connection::serve() {
    try {
        const auto rules = state_.rules();
        auto refusal = rules->judge_connection(to_, to_.port == 80 ? Protocol::http : Protocol::https);
        if (!refusal && is_one_too_many_)
            refusal = {Rule::connections, "it needs a higher network.connections"};
        if (const auto handling = rules->handling(to_); !refusal && handling != Handling::http) {
            relay(handling);
        } else {
            serve_http(refusal);
        }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): any request has its record already.
    }
    permit_.release();
    ::shutdown(program_.fd(), SHUT_RDWR);
}

void Connection::relay(Handling handling) {
    RequestRecord record{state_, to_, handling == Handling::raw ? "tcp" : "tls"};
    try {
        state_.wait_for_rate_limit(cancellation_);
        Hello hello;
        if (handling == Handling::tls_name) {
            hello = read_hello(program_);
            if (!hello.server_name)
                throw Refused{{Rule::host_not_allowed, "its rule is for TLS, and it did not speak that"}};
            if (!hello.server_name->empty() || !net::Address::parse(to_.host))
                check_name(parse_authority(*hello.server_name, to_.port), "TLS name");
        }
        LeakFilter{state_.guarded}.pass(to_.host, true);
        acquire_permit();
        record.fields.allowed = true;
        record.count_sent(hello.bytes.size());
        server_ = connect_upstream(state_, to_, false, cancellation_, program_);
        const auto up = [&](std::string_view bytes) {
            record.count_sent(bytes.size());
            return std::string{bytes};
        };
        const auto down = [&](std::string_view bytes) {
            record.count_received(bytes.size());
            return std::string{bytes};
        };
        relay_both_ways({program_, *server_, up, hello.bytes}, {*server_, program_, down}, cancellation_);
    } catch (const std::exception& fault) {
        record.end_with(fault);
        if (!server_) return;
        server_->cut();
        program_.cut();
    }
}

/// Serves HTTP requests. A refused connection is reported at once, but its first request is still read, so
/// that the reply can say why.
void Connection::serve_http(const std::optional<Refusal>& refusal) {
    std::optional<RequestRecord> record;
    if (refusal) {
        record.emplace(state_, to_, "tcp").end_with(Refused{*refusal});
        state_.wait_for_rate_limit(
            cancellation_);  // Refusals are rate-limited too, so that the rate bounds the log.
        program_.deadline = sys::Clock::now() + time_for_refusal;
    }
    const auto first = program_.peek();
    if (!first) return;
    if (*first == tls_handshake && !program_.secure(state_.authority.for_program(to_.host))) {
        if (record) return;
        record.emplace(state_, to_, "tls")
            .end_with(Failed{"the program did not trust the cell's authority, or does not speak HTTP/1.1"});
        state_.wait_for_rate_limit(cancellation_);
        return;
    }
    MessageReader requests{[this](std::span<char> buffer) { return program_.read(buffer); }};
    if (record) Transaction{*this, requests}.explain(*record);
    for (bool has_request = !record && requests.await_message(); has_request;)
        has_request = Transaction{*this, requests}.run() && await_next_request(requests);
    record.reset();
    linger();
}

bool Connection::await_next_request(MessageReader& requests) {
    set_request_info({});
    permit_.keep_idle();
    idle_since_ = sys::Clock::now();
    const bool has_request = requests.await_message();
    idle_since_ = sys::Clock::time_point::max();
    permit_.resume();
    return has_request;
}

void Connection::acquire_permit() {
    const auto before = state_.rules();
    permit_.take(cancellation_, [this] { state_.report(violations::limit_hit(Rule::connections)); });
    // Tightening the rules frees the permits of the connections that it cuts. This one may have got such a
    // permit before it was itself checked.
    if (const auto now = state_.rules(); now != before) enforce_tightening(*before, *now);
    cancellation_.check();
}

/// Drains the program's input. Closing with input unread would reset the connection, and lose the reply.
void Connection::linger() {
    permit_.release();
    program_.deadline = sys::Clock::now() + time_for_refusal;
    program_.finish();
    std::string ignored(protocol::chunk_size, '\0');
    while (sys::Clock::now() < program_.deadline && program_.read(ignored) > 0) {
    }
}

}  // namespace agentbox::egress
