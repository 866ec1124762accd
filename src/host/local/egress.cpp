#include "host/local/egress.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "host/local/proxy_link.hpp"
#include "model/policy/network.hpp"

namespace agentbox::host {
namespace {

constexpr ByteSize longest_value = kibibytes(16);
constexpr std::size_t shortest_value = 4;

std::string stored_value(const Secret& secret) {
    if (!secret.from_file) {
        auto value = sys::host_variable(secret.from_env.c_str());
        if (value.empty()) throw PolicyError{"the variable that from_env names is not set"};
        return value;
    }
    try {
        return sys::read_all(sys::open_path(*secret.from_file, O_RDONLY | O_NONBLOCK).get(),
                             longest_value.bytes);
    } catch (const std::system_error& error) {
        throw PolicyError{error.what()};
    }
}

/// The value in the form that goes in a header, and that the proxy searches for.
std::string checked_value(const Secret& secret, const std::string& bytes) {
    std::string value{sys::trim(secret.hosts.empty() ? bytes : sys::plain_text(bytes))};
    if (value.size() < shortest_value || bytes.size() > longest_value.bytes)
        throw PolicyError{
            sys::format("its value must have from {} bytes to {}", shortest_value, to_string(longest_value))};
    const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == '\x7F'; };
    if (!secret.hosts.empty() && std::ranges::any_of(value, is_control))
        throw PolicyError{
            "its value has a line end or a control character inside it, so it cannot go in a header"};
    return value;
}

}  // namespace

std::vector<std::string> SecretValues::texts() const {
    std::vector<std::string> values;
    values.reserve(for_proxy.size());
    for (const auto& secret : for_proxy) values.push_back(secret.value);
    return values;
}

Egress::Egress(const Policy& policy, const Policy& ceiling, const Options& options)
    : usual_timeout_{policy.limits.timeout.value_or(bounds::time)},
      secrets_{policy.secrets},
      callbacks_{options.secrets} {
    // A tool's or a provisional agent's policy has only some of the ceiling's secrets.
    std::erase_if(callbacks_, [&](const auto& entry) {
        return ceiling.secrets.contains(entry.first) && !policy.secrets.contains(entry.first);
    });
    check_sources();
    if (!policy.secrets.empty() || policy.data_loss.redact)
        redaction_ = std::make_unique<egress::Redaction>(policy.data_loss);
    if (!policy.network.allow.empty())
        proxy_ =
            std::make_unique<Proxy>("agentbox-proxy", policy::plan_proxy(policy), "OpenSSL 3, RE2 and zlib");
}

void Egress::check_sources() const {
    for (const auto& [name, callback] : callbacks_) {
        if (!secrets_.contains(name) || !callback)
            throw PolicyError{sys::format("secrets: {} needs a function, and a [secrets] table in the policy",
                                          sys::quoted(name))};
    }
    for (const auto& entry : secrets_) {
        const Secret& secret = entry.second;
        const bool is_stored = secret.from_file || !secret.from_env.empty();
        sys::at_place("secrets." + entry.first, [&] {
            if (is_stored == callbacks_.contains(entry.first))
                throw PolicyError{
                    "give it one source: from_env, from_file, or a function in the Sandbox's secrets"};
            if (is_stored) checked_value(secret, stored_value(secret));
        });
    }
}

SecretValues Egress::fetch_secrets(const detail::JobNames& names) const {
    SecretValues fetched;
    for (const auto& entry : secrets_) {
        const std::string& name = entry.first;
        const Secret& secret = entry.second;
        const auto callback = callbacks_.find(name);
        const auto bytes = callback != callbacks_.end()
                               ? callback->second({name, secret.ttl, names.agent, names.tenant, names.task})
                               : sys::at_place("secrets." + name, [&] { return stored_value(secret); });
        auto value = sys::at_place("secrets." + name, [&] { return checked_value(secret, bytes); });
        std::optional<std::int64_t> expiry;
        if (secret.ttl) expiry = Duration{sys::Clock::now().time_since_epoch() + *secret.ttl}.count();
        fetched.for_proxy.push_back(
            {name, std::move(value), secret.hosts, secret.headers, expiry, secret.file});
        if (secret.file) fetched.files.push_back({name, bytes, expiry});
    }
    return fetched;
}

void Egress::start_proxy(Cell& cell, Duration timeout) const {
    auto [for_host, to_host] = sys::make_socket_pair();
    auto [for_init, to_init] = sys::make_socket_pair();
    const auto lifetime = std::chrono::ceil<std::chrono::seconds>(timeout + std::chrono::hours{1});
    proxy_->hand_over(protocol::StartCellProxy{static_cast<std::uint64_t>(lifetime.count())},
                      protocol::descriptor_list(std::move(to_host), std::move(to_init)));
    cell.proxy = std::make_shared<ProxyLink>(std::move(for_host));
    cell.channel.post(protocol::ConnectProxy{}, protocol::descriptor_list(std::move(for_init)));
}

void Egress::prepare_spare(Cell& cell) const {
    if (!proxy_) return;
    start_proxy(cell, usual_timeout_);
    cell.channel.flush();
    // The spawner may write to this socket next.
    if (cell.channel.unsent() > 0) throw HostError{"a spare did not take its proxy"};
}

bool Egress::spare_suits(std::optional<Duration> timeout) const {
    return !proxy_ || timeout.value_or(bounds::time) <= usual_timeout_ + std::chrono::minutes{30};
}

void Egress::connect(Cell& cell, const Stage& stage, const SecretValues& secrets) const {
    if (proxy_) {
        if (!cell.proxy) start_proxy(cell, stage.timeout.value_or(bounds::time));
        cell.proxy->start({secrets.for_proxy});
        cell.enforced.proxied = true;
    }
    for (const auto& file : secrets.files) cell.channel.post(file);
}

std::unique_ptr<OutputRedactor> Egress::make_redactor(const SecretValues& secrets) const {
    return redaction_ ? std::make_unique<OutputRedactor>(*redaction_, secrets.texts()) : nullptr;
}

std::function<std::unique_ptr<egress::Masker>()> Egress::masker_maker(const SecretValues& secrets) const {
    if (!redaction_) return {};
    return [this, values = secrets.texts()] { return redaction_->masker(values, true); };
}

void Egress::watch(sys::PollSet& events) {
    if (proxy_) proxy_->watch(events);
}

void Egress::shut() {
    if (proxy_) proxy_->stop();
}

}  // namespace agentbox::host
