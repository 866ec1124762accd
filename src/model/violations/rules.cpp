#include "model/violations/rules.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/sys/text.hpp"

namespace agentbox {
namespace violations {
namespace {

using Kind = Violation::Kind;

struct Row {
    Rule rule;
    Kind kind;
    Severity severity;
    std::string_view hint;  ///< A limit's value goes in place of {}.
    std::string_view limit{};
};

constexpr std::string_view no_such_call = "The sandbox forbids this system call; do the task without it.";
constexpr std::string_view read_only =
    "This place is read-only; write under the working folder or the temporary folder instead.";
constexpr std::string_view git_is_protected =
    "Git's settings and hooks are protected, because git on the host would obey them; pass a setting with "
    "git -c, or ask the user to change it.";
constexpr std::string_view no_secrets =
    "The sandbox has no credentials, keys or host sockets; use only the inputs that you were given.";
constexpr std::string_view no_network =
    "The sandbox has no network; use the inputs and the packages that are already installed.";

constexpr auto rows = std::to_array<Row>({
    {Rule::feature_probe, Kind::syscall, Severity::low,
     "This optional kernel feature is off; runtimes fall back by themselves, so no change is needed."},
    {Rule::level_lacks, Kind::syscall, Severity::low,
     "This sandbox has no servers, host-wide IPC or control of other threads; use files and pipes."},
    {Rule::forbidden_call, Kind::syscall, Severity::high, no_such_call},
    {Rule::hidden_process, Kind::syscall, Severity::high,
     "A program that may be executed but not read cannot be observed; make its file readable."},
    {Rule::escape_call, Kind::syscall, Severity::critical, no_such_call},
    {Rule::cache_write, Kind::write, Severity::low,
     "A cache or setting here is read-only; runtimes go on without it, so no change is needed."},
    {Rule::database_open, Kind::write, Severity::low,
     "This database is read-only; queries work, but copy it to the working folder to change it."},
    {Rule::outside_write, Kind::write, Severity::high, read_only},
    {Rule::system_write, Kind::write, Severity::critical, read_only},
    {Rule::not_written, Kind::write, Severity::low,
     "This did not reach the host's folder, which takes no git settings, hidden names, secrets or links that "
     "lead out, and keeps what others save meanwhile."},
    {Rule::secret_read, Kind::read, Severity::high, no_secrets},
    {Rule::runtime_socket_read, Kind::read, Severity::critical, no_secrets},
    {Rule::service_probe, Kind::network, Severity::low,
     "This optional local service is absent; runtimes go on without it, so no change is needed."},
    {Rule::connection, Kind::network, Severity::high, no_network},
    {Rule::lookup, Kind::network, Severity::high, no_network},
    {Rule::metadata_service, Kind::network, Severity::critical, no_secrets},
    {Rule::runtime_socket, Kind::network, Severity::critical, no_secrets},
    {Rule::host_not_allowed, Kind::network, Severity::high,
     "No rule in network.allow has this host, port and protocol; use one that is allowed, or ask for a "
     "rule."},
    {Rule::request_not_allowed, Kind::network, Severity::high,
     "The rule in network.allow for this host leaves out this method or path; use one that it has."},
    {Rule::names_differ, Kind::network, Severity::high,
     "The name looked up, the TLS name and the Host header must agree; use the host's own URL."},
    {Rule::internal_address, Kind::network, Severity::high,
     "This name leads to an internal address, which needs a rule with internal = true; use a public host."},
    {Rule::bad_request, Kind::network, Severity::high,
     "The proxy could not read or check this request; send plain HTTP/1.1, with at most gzip on its body. "
     "Unpack a very tightly packed file first."},
    {Rule::untrusted_server, Kind::network, Severity::high,
     "The server's certificate is not trusted for its name; use another host, or ask for "
     "network.upstream_ca."},
    {Rule::data_leak, Kind::data_leak, Severity::critical,
     "The request held a key, token or other guarded text; leave that out."},
    {Rule::card_leak, Kind::data_leak, Severity::high,
     "The request held a number that could be a payment card's; leave it out."},
    {Rule::secret_misdirected, Kind::network, Severity::high,
     "This secret is not for that host, or not without HTTPS, so only its placeholder was sent."},
    {Rule::secret_withheld, Kind::network, Severity::low,
     "Only this secret's placeholder was sent: the policy does not list that header for it, or its ttl "
     "has passed."},
    {Rule::proxy_lost, Kind::network, Severity::low,
     "The proxy has ended, and this cell's network with it; try again in a new call or session."},
    {Rule::timeout, Kind::limit, Severity::low,
     "The program ran out of time{}; look for an endless loop or wait, or split the work.", "limits.timeout"},
    {Rule::cpu_time, Kind::limit, Severity::low,
     "The program used up its CPU time{}; use a faster method, or split the work.", "limits.cpu_time"},
    {Rule::memory, Kind::limit, Severity::low,
     "A process ran out of memory{}; work through the data in smaller pieces.", "limits.memory"},
    {Rule::disk, Kind::limit, Severity::low,
     "The writable space filled up{}; write less, or delete as you go.", "limits.disk"},
    {Rule::processes, Kind::limit, Severity::low,
     "The program had too many processes and threads{}; run fewer at once.", "limits.processes"},
    {Rule::open_files, Kind::limit, Severity::low,
     "The program had too many open files{}; close each one when it is done with.", "limits.open_files"},
    {Rule::output, Kind::limit, Severity::low, "The output was cut{}; print less, or write it to a file.",
     "limits.output"},
    {Rule::session_idle, Kind::limit, Severity::low,
     "The session was left unused{} and has ended; open another.", "limits.session_idle"},
    {Rule::session_lifetime, Kind::limit, Severity::low,
     "The session has lasted as long as it may{}; open another.", "limits.session_lifetime"},
    {Rule::request_rate, Kind::limit, Severity::low, "Requests were slowed{}; send fewer each second.",
     "network.rate"},
    {Rule::connections, Kind::limit, Severity::low,
     "Connections waited or were refused{}; close some, or reuse them.", "network.connections"},
    {Rule::upload, Kind::limit, Severity::low, "The program has sent as many bytes as it may{}; send less.",
     "network.upload"},
    {Rule::download, Kind::limit, Severity::low,
     "The program has received as many bytes as it may{}; fetch less.", "network.download"},
    {Rule::tenant_memory, Kind::limit, Severity::low,
     "The tenant's calls together ran out of memory{}; use less, or run fewer at once.", "tenants.memory"},
    {Rule::tenant_processes, Kind::limit, Severity::low,
     "The tenant's calls together had too many processes and threads{}; run fewer at once.",
     "tenants.processes"},
    {Rule::host_memory, Kind::limit, Severity::low,
     "The host ran short of memory before the program reached its own limit; try again, or use less.",
     "host memory"},
});

const Row& row_of(Rule rule) {
    const auto* row = std::ranges::find(rows, rule, &Row::rule);
    if (row == rows.end()) throw protocol::ProtocolError{"a violation of an unknown rule"};
    return *row;
}

bool is_git_setting(const std::string& path) {
    return path.ends_with("/.git/config") || (path + '/').find("/.git/hooks/") != std::string::npos;
}

}  // namespace

Severity severity_of(Rule rule) {
    return row_of(rule).severity;
}

Violation to_violation(const Attempt& attempt, std::string_view limit_value) {
    const Row& row = row_of(attempt.rule);
    const bool is_about_git = attempt.rule == Rule::outside_write && is_git_setting(attempt.target);
    const auto value = limit_value.empty() ? "" : " (the limit is " + std::string{limit_value} + ")";
    return {row.kind, sys::escape_controls(attempt.target), row.severity, attempt.count,
            sys::replace_all(is_about_git ? git_is_protected : row.hint, "{}", value)};
}

Attempt limit_hit(Rule rule) {
    return {rule, std::string{row_of(rule).limit}};
}

}  // namespace violations

}  // namespace agentbox

namespace agentbox::violations {

const Attempt* AttemptCounter::add(Attempt attempt) {
    constexpr std::string_view gap = "...";
    std::string& target = attempt.target;
    if (target.size() > longest_target)  // Both ends of a path matter.
        target.replace(longest_target / 2, target.size() - longest_target + gap.size(), gap);

    const auto find = [&] {
        return std::ranges::find_if(entries_, [&](const Attempt& each) {
            return each.rule == attempt.rule && each.target == target;
        });
    };
    auto entry = find();
    if (entry == entries_.end() &&
        std::ranges::count(entries_, attempt.rule, &Attempt::rule) >= std::ptrdiff_t{most_targets}) {
        target = others;
        entry = find();
    }
    if (entry == entries_.end()) return &entries_.emplace_back(std::move(attempt));
    entry->count += std::min(attempt.count, std::numeric_limits<std::uint64_t>::max() - entry->count);
    return nullptr;
}

}  // namespace agentbox::violations
