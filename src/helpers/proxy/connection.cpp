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

Connection::Connection(Desk& desk, sys::Fd socket, Destination to, bool is_one_too_many)
    : desk_{desk}, program_{std::move(socket), halt_}, is_one_too_many_{is_one_too_many}, to_{std::move(to)} {
    // The cell resolves "localhost" itself, so the proxy sees only the address.
    const auto rules = desk_.rules();
    if (is_loopback(to_.host) && rules->judge_connection(to_, Protocol::https) &&
        rules->names({localhost, to_.port}))
        to_.host = localhost;
}

bool Connection::has_hung_up() const {
    return sys::wait_for(program_.fd(), POLLRDHUP, sys::Clock::duration::zero());
}

void Connection::review(const Rulebook& before, const Rulebook& now) {
    const std::lock_guard lock{mutex_};
    if ((question_ ? now.judge_request(to_, *question_) : now.judge_connection(to_, Protocol::https)) ||
        now.handling(to_) != before.handling(to_) || now.names(to_) != before.names(to_))
        cut();
}

void Connection::set_question(std::optional<Question> question) {
    const std::lock_guard lock{mutex_};
    question_ = std::move(question);
}

void Connection::check_name(const std::optional<Destination>& given, std::string_view as) {
    if (given == to_) return;
    if (!server_ && is_loopback(to_.host) && given == Destination{localhost, to_.port} &&
        desk_.rules()->names(*given)) {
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
        const auto rules = desk_.rules();
        auto refusal = rules->judge_connection(to_, to_.port == 80 ? Protocol::http : Protocol::https);
        if (!refusal && is_one_too_many_)
            refusal = {Rule::connections, "it needs a higher network.connections"};
        if (const auto handling = rules->handling(to_); !refusal && handling != Handling::http) {
            relay(handling);
        } else {
            converse(refusal);
        }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): any request has its record already.
    }
    slot_.give_up();
    ::shutdown(program_.fd(), SHUT_RDWR);
}

void Connection::relay(Handling handling) {
    Visit visit{desk_, to_, handling == Handling::raw ? "tcp" : "tls"};
    try {
        desk_.take_turn(halt_);
        Hello hello;
        if (handling == Handling::tls_name) {
            hello = read_hello(program_);
            if (!hello.server_name)
                throw Refused{{Rule::host_not_allowed, "its rule is for TLS, and it did not speak that"}};
            if (!hello.server_name->empty() || !net::Address::parse(to_.host))
                check_name(parse_authority(*hello.server_name, to_.port), "TLS name");
        }
        Sieve{desk_.guarded}.pass(to_.host, true);
        take_slot();
        visit.record.allowed = true;
        visit.count_sent(hello.bytes.size());
        server_ = dial(desk_, to_, false, halt_, program_);
        const auto up = [&](std::string_view bytes) {
            visit.count_sent(bytes.size());
            return std::string{bytes};
        };
        const auto down = [&](std::string_view bytes) {
            visit.count_received(bytes.size());
            return std::string{bytes};
        };
        pump({program_, *server_, up, hello.bytes}, {*server_, program_, down}, halt_);
    } catch (const std::exception& fault) {
        visit.end_with(fault);
        if (!server_) return;
        server_->cut();
        program_.cut();
    }
}

/// Serves HTTP requests. A refused connection is reported at once, but its first request is still read, so
/// that the reply can say why.
void Connection::converse(const std::optional<Refusal>& refusal) {
    std::optional<Visit> visit;
    if (refusal) {
        visit.emplace(desk_, to_, "tcp").end_with(Refused{*refusal});
        desk_.take_turn(halt_);  // Refusals are rate-limited too, so that the rate bounds the log.
        program_.deadline = sys::Clock::now() + time_for_refusal;
    }
    const auto first = program_.peek();
    if (!first) return;
    if (*first == tls_handshake && !program_.secure(desk_.authority.for_program(to_.host))) {
        if (visit) return;
        visit.emplace(desk_, to_, "tls")
            .end_with(Failed{"the program did not trust the cell's authority, or does not speak HTTP/1.1"});
        desk_.take_turn(halt_);
        return;
    }
    MessageReader requests{[this](std::span<char> buffer) { return program_.read(buffer); }};
    if (visit) Transaction{*this, requests}.explain(*visit);
    for (bool has_request = !visit && requests.await_message(); has_request;)
        has_request = Transaction{*this, requests}.run() && await_next_request(requests);
    visit.reset();
    linger();
}

bool Connection::await_next_request(MessageReader& requests) {
    set_question({});
    slot_.keep_idle();
    idle_since_ = sys::Clock::now();
    const bool has_request = requests.await_message();
    idle_since_ = sys::Clock::time_point::max();
    slot_.resume();
    return has_request;
}

void Connection::take_slot() {
    const auto before = desk_.rules();
    slot_.take(halt_, [this] { desk_.report(violations::limit_hit(Rule::connections)); });
    // Tightening the rules frees the permits of the connections that it cuts. This one may have got such a
    // permit before it was itself checked.
    if (const auto now = desk_.rules(); now != before) review(*before, *now);
    halt_.check();
}

/// Drains the program's input. Closing with input unread would reset the connection, and lose the reply.
void Connection::linger() {
    slot_.give_up();
    program_.deadline = sys::Clock::now() + time_for_refusal;
    program_.finish();
    std::string ignored(protocol::chunk_size, '\0');
    while (sys::Clock::now() < program_.deadline && program_.read(ignored) > 0) {
    }
}

}  // namespace agentbox::egress
