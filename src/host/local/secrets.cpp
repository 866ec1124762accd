#include "host/local/secrets.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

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

/// As it goes in a header, and is looked for.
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

SecretSources::SecretSources(std::map<std::string, Secret> secrets,
                             std::map<std::string, SecretCallback> callbacks)
    : secrets_{std::move(secrets)}, callbacks_{std::move(callbacks)} {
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

TaskSecrets SecretSources::fetch(const Job& job) const {
    TaskSecrets fetched;
    for (const auto& entry : secrets_) {
        const std::string& name = entry.first;
        const Secret& secret = entry.second;
        const auto callback = callbacks_.find(name);
        const auto bytes = callback != callbacks_.end()
                               ? callback->second({name, secret.ttl, job.agent, job.tenant, job.task})
                               : sys::at_place("secrets." + name, [&] { return stored_value(secret); });
        auto value = sys::at_place("secrets." + name, [&] { return checked_value(secret, bytes); });
        std::optional<std::int64_t> expiry;
        if (secret.ttl) expiry = Duration{sys::Clock::now().time_since_epoch() + *secret.ttl}.count();
        fetched.values.push_back({name, std::move(value), secret.hosts, secret.headers, expiry, secret.file});
        if (secret.file) fetched.files.push_back({name, bytes, expiry});
    }
    return fetched;
}

}  // namespace agentbox::host
