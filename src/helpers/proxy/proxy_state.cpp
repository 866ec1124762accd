#include "helpers/proxy/proxy_state.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "base/sys/check.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::egress {
namespace {

struct RouteQuery {
    nlmsghdr header;
    rtmsg route;
    rtattr destination;
    std::array<char, 16> address;
};

/// Only the start of the kernel's answer, which is a route or an error.
struct RouteAnswer {
    nlmsghdr header;
    std::array<char, std::max(sizeof(rtmsg), sizeof(nlmsgerr))> body;

    template <class Body>
    [[nodiscard]] Body as() const {
        Body value{};
        std::memcpy(&value, body.data(), sizeof value);
        return value;
    }
};

/// The errors for a missing, unreachable, prohibited or blackhole route, and for a kernel without IPv6.
bool means_no_route(int error, const net::Address& address) {
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES || error == EINVAL ||
           (error == EOPNOTSUPP && !address.is_v4());
}

}  // namespace

OwnAddresses::OwnAddresses()
    : routes_{sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
                         "open a socket to the host's routes")} {}

bool OwnAddresses::contains(const net::Address& address) const {
    return is_routed_here(address) ||
           std::ranges::any_of(net::embedded_ipv4(address),
                               [this](const auto& embedded) { return is_routed_here(embedded); });
}

bool OwnAddresses::is_routed_here(const net::Address& address) const {
    RouteQuery query{};
    const auto size = address.bytes().copy(query.address.data(), query.address.size());
    query.header.nlmsg_len = offsetof(RouteQuery, address) + size;
    query.header.nlmsg_type = RTM_GETROUTE;
    query.header.nlmsg_flags = NLM_F_REQUEST;
    query.route.rtm_family = address.is_v4() ? AF_INET : AF_INET6;
    query.route.rtm_dst_len = 8 * size;
    query.destination.rta_len = sizeof(rtattr) + size;
    query.destination.rta_type = RTA_DST;

    RouteAnswer answer{};
    const std::lock_guard lock{mutex_};
    sys::check(::send(routes_.get(), &query, query.header.nlmsg_len, 0), "ask for the host's routes");
    sys::check(sys::retry([&] { return ::recv(routes_.get(), &answer, sizeof answer, 0); }),
               "read the host's routes");
    if (answer.header.nlmsg_type == RTM_NEWROUTE) {
        const auto type = answer.as<rtmsg>().rtm_type;
        return type == RTN_LOCAL || type == RTN_ANYCAST;
    }
    const int error = -answer.as<nlmsgerr>().error;
    if (!means_no_route(error, address)) sys::throw_failure(error, "read the host's routes");
    return false;
}

namespace {

using protocol::Rule;

constexpr std::size_t longest_recorded = 1024;

GuardedData guarded_by(const ProxyConfig& config, const protocol::ProxySecrets& secrets) {
    GuardedData guarded{&config.patterns};
    for (const auto& secret : secrets.secrets)
        guarded.values.push_back({"secret " + secret.name, secret.value});
    return guarded;
}

void check_quota(std::uint64_t spent, std::uint64_t more, std::optional<std::uint64_t> limit, Rule rule) {
    if (limit && more > *limit - spent)
        throw Refused{{rule, sys::format("it needs a higher {}", violations::limit_hit(rule).target)}};
}

}  // namespace

ProxyState::ProxyState(const ProxyConfig& config, const OwnAddresses& own_addresses,
                       CertificateAuthority& authority, const protocol::ProxySecrets& secrets,
                       HostChannel& host)
    : config{config},
      own_addresses{own_addresses},
      guarded{guarded_by(config, secrets)},
      injector{secrets.secrets},
      authority{authority},
      connection_limit{config.connections()},
      host_{host},
      rules_{std::make_shared<RuleSet>(config.plan.allow.plain())} {}

std::shared_ptr<const RuleSet> ProxyState::rules() const {
    const std::lock_guard lock{mutex_};
    return rules_;
}

void ProxyState::change_rules(const protocol::Rules& rules) {
    using Use = protocol::Rules::Use;
    const std::lock_guard lock{mutex_};
    auto changed = std::make_shared<RuleSet>(*rules_);
    if (rules.use == Use::tighten) {
        changed->tighten(rules.plain());
    } else {
        changed->restrict(rules.use == Use::restrict ? std::optional{rules.plain()} : std::nullopt);
    }
    rules_ = std::move(changed);
}

void ProxyState::send_to_host(const protocol::FromCellProxy& message) {
    const std::lock_guard lock{host_mutex_};
    host_.send(message);
}

void ProxyState::report(protocol::Attempt attempt) {
    if (const auto stop_on = config.plan.stop_on;
        stop_on && violations::severity_of(attempt.rule) >= *stop_on)
        is_stopped_ = true;
    attempt.target = sanitize(attempt.target);
    send_to_host(attempt);
}

std::string ProxyState::sanitize(std::string_view text) const {
    if (text.empty()) return {};
    const auto masked = SearchMasker{guarded}.pass(text, true);
    return sys::escape_controls(masked.substr(0, longest_recorded)) +
           (masked.size() > longest_recorded ? "..." : "");
}

void ProxyState::check_running() const {
    if (is_stopped_) throw Abandoned{"the cell is being stopped"};
}

void ProxyState::wait_for_rate_limit(const Cancellation& cancellation) {
    check_running();
    const auto rate = config.plan.rate;
    if (!rate) return;
    constexpr sys::Clock::duration burst = std::chrono::seconds{1};
    const auto now = sys::Clock::now();
    std::unique_lock lock{mutex_};
    const auto turn = next_request_at_ =
        std::max(next_request_at_, now - burst) + (burst / static_cast<long>(*rate));
    lock.unlock();
    if (turn <= now) return;
    report(violations::limit_hit(Rule::request_rate));
    cancellation.wait({}, turn);
}

void ProxyState::count_upload(std::uint64_t bytes) {
    check_running();
    const std::lock_guard lock{mutex_};
    check_quota(uploaded_, bytes, config.plan.upload, Rule::upload);
    uploaded_ += bytes;
}

void ProxyState::count_download(std::uint64_t bytes) {
    const std::lock_guard lock{mutex_};
    const auto before = downloaded_;
    // Count up to the limit even if this is refused, so that no further request is sent.
    downloaded_ = std::min(before + bytes, config.plan.download.value_or(before + bytes));
    check_quota(before, bytes, config.plan.download, Rule::download);
}

void ProxyState::check_download(std::uint64_t bytes) const {
    const std::lock_guard lock{mutex_};
    check_quota(downloaded_, bytes, config.plan.download, Rule::download);
}

RequestRecord::RequestRecord(ProxyState& state, const Destination& to, std::string protocol)
    : fields{.protocol = std::move(protocol), .host = to.host, .port = to.port}, state_{state} {}

RequestRecord::~RequestRecord() {
    try {
        send();
    } catch (const std::exception&) {
        ::_exit(1);  // No traffic may pass without a record.
    }
}

void RequestRecord::end_with(const std::exception& fault) {
    fields.reason = fault.what();
    const auto* refused = dynamic_cast<const Refused*>(&fault);
    if (refused == nullptr) return;
    // Only the reply is withheld from a request that has been sent.
    fields.allowed = fields.allowed && refused->rule == Rule::download;
    if (fields.allowed) fields.reason = "the server got it, but to receive the reply " + fields.reason;
    const auto place = net::with_port(fields.host, fields.port);
    state_.report(refused->rule >= Rule::timeout ? violations::limit_hit(refused->rule)
                                                 : protocol::Attempt{refused->rule, refused->detail + place});
}

void RequestRecord::count_sent(std::size_t bytes) {
    state_.count_upload(bytes);
    fields.bytes_sent += bytes;
}

void RequestRecord::count_received(std::size_t bytes) {
    state_.count_download(bytes);
    fields.bytes_received += bytes;
}

void RequestRecord::send() {
    if (std::exchange(is_sent_, true)) return;
    protocol::WireRequest sent{fields};
    for (auto* text : {&sent.host, &sent.method, &sent.path, &sent.reason}) *text = state_.sanitize(*text);
    sent.seconds = std::chrono::duration<double>{sys::Clock::now() - began_}.count();
    state_.send_to_host(sent);
}

}  // namespace agentbox::egress
