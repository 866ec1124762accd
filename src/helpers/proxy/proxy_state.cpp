#include "helpers/proxy/proxy_state.hpp"

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/leaks/search.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::egress {
namespace {

using protocol::Rule;

constexpr std::size_t longest_recorded = 1024;

Guarded guarded_by(const Setup& setup, const protocol::ProxySecrets& order) {
    Guarded guarded{&setup.patterns};
    for (const auto& secret : order.secrets)
        guarded.values.push_back({"secret " + secret.name, secret.value});
    return guarded;
}

void check_room(std::uint64_t spent, std::uint64_t more, std::optional<std::uint64_t> limit, Rule rule) {
    if (limit && more > *limit - spent)
        throw Refused{{rule, sys::format("it needs a higher {}", violations::limit_hit(rule).target)}};
}

}  // namespace

Desk::Desk(const Setup& setup, const OwnAddresses& own_addresses, const protocol::ProxySecrets& order,
           HostChannel& host)
    : setup{setup},
      own_addresses{own_addresses},
      guarded{guarded_by(setup, order)},
      vault{order.secrets},
      authority{std::chrono::seconds{order.lifetime_seconds}},
      slots{setup.connections()},
      host_{host},
      rules_{std::make_shared<Rulebook>(setup.plan.allow.plain())} {}

std::shared_ptr<const Rulebook> Desk::rules() const {
    const std::lock_guard lock{mutex_};
    return rules_;
}

void Desk::tighten(const std::vector<NetworkRule>& rules) {
    const std::lock_guard lock{mutex_};
    auto tighter = std::make_shared<Rulebook>(*rules_);
    tighter->tighten(rules);
    rules_ = std::move(tighter);
}

void Desk::tell(const protocol::FromCellProxy& message) {
    const std::lock_guard lock{host_mutex_};
    host_.send(message);
}

void Desk::report(protocol::Attempt attempt) {
    if (const auto stop_on = setup.plan.stop_on; stop_on && violations::severity_of(attempt.rule) >= *stop_on)
        is_stopped_ = true;
    attempt.target = harmless(attempt.target);
    tell(attempt);
}

std::string Desk::harmless(std::string_view text) const {
    if (text.empty()) return {};
    const auto masked = SearchMasker{guarded}.pass(text, true);
    return sys::escape_controls(masked.substr(0, longest_recorded)) +
           (masked.size() > longest_recorded ? "..." : "");
}

void Desk::check_running() const {
    if (is_stopped_) throw Abandoned{"the cell is being stopped"};
}

void Desk::take_turn(const Halt& halt) {
    check_running();
    const auto rate = setup.plan.rate;
    if (!rate) return;
    constexpr sys::Clock::duration burst = std::chrono::seconds{1};
    const auto now = sys::Clock::now();
    std::unique_lock lock{mutex_};
    const auto turn = next_turn_ = std::max(next_turn_, now - burst) + (burst / static_cast<long>(*rate));
    lock.unlock();
    if (turn <= now) return;
    report(violations::limit_hit(Rule::request_rate));
    halt.wait({}, turn);
}

void Desk::spend_upload(std::uint64_t bytes) {
    check_running();
    const std::lock_guard lock{mutex_};
    check_room(uploaded_, bytes, setup.plan.upload, Rule::upload);
    uploaded_ += bytes;
}

void Desk::spend_download(std::uint64_t bytes) {
    const std::lock_guard lock{mutex_};
    const auto before = downloaded_;
    // Count up to the limit even if this is refused, so that no further request is sent.
    downloaded_ = std::min(before + bytes, setup.plan.download.value_or(before + bytes));
    check_room(before, bytes, setup.plan.download, Rule::download);
}

void Desk::check_download(std::uint64_t bytes) const {
    const std::lock_guard lock{mutex_};
    check_room(downloaded_, bytes, setup.plan.download, Rule::download);
}

Visit::Visit(Desk& desk, const Destination& to, std::string protocol)
    : record{.protocol = std::move(protocol), .host = to.host, .port = to.port}, desk_{desk} {}

Visit::~Visit() {
    try {
        send();
    } catch (const std::exception&) {
        ::_exit(1);  // No traffic may pass without a record.
    }
}

void Visit::end_with(const std::exception& fault) {
    record.reason = fault.what();
    const auto* refused = dynamic_cast<const Refused*>(&fault);
    if (refused == nullptr) return;
    // Only the reply is withheld from a request that has been sent.
    record.allowed = record.allowed && refused->rule == Rule::download;
    if (record.allowed) record.reason = "the server got it, but to receive the reply " + record.reason;
    const auto place = net::with_port(record.host, record.port);
    desk_.report(refused->rule >= Rule::timeout ? violations::limit_hit(refused->rule)
                                                : protocol::Attempt{refused->rule, refused->detail + place});
}

void Visit::count_sent(std::size_t bytes) {
    desk_.spend_upload(bytes);
    record.bytes_sent += bytes;
}

void Visit::count_received(std::size_t bytes) {
    desk_.spend_download(bytes);
    record.bytes_received += bytes;
}

void Visit::send() {
    if (std::exchange(is_sent_, true)) return;
    protocol::WireRequest sent{record};
    for (auto* text : {&sent.host, &sent.method, &sent.path, &sent.reason}) *text = desk_.harmless(*text);
    sent.seconds = std::chrono::duration<double>{sys::Clock::now() - began_}.count();
    desk_.tell(sent);
}

}  // namespace agentbox::egress
