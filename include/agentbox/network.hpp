#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/units.hpp>

// Network access, secrets and data-loss rules. docs/reference/policy-keys.md describes each key.
namespace agentbox {

struct NetworkRule {
    NetworkRule() = default;
    NetworkRule(std::string host) : host{std::move(host)} {}  // NOLINT(*-explicit-*)
    NetworkRule(const char* host) : host{host} {}             // NOLINT(*-explicit-*)

    /// A name, "*.name", "*" or an address, with an optional ":PORT". The protocol is HTTPS unless the prefix
    /// "http://" or "tcp://" is given.
    std::string host;
    std::vector<std::string> methods;  ///< Empty allows any method.
    std::vector<std::string> paths;    ///< Empty allows any path.
    bool internal = false;             ///< The name may resolve to a private address, or the host's own.
    bool inspect = true;               ///< If false, TLS passes through undecrypted.
    bool public_only = false;          ///< Refuses internal addresses and the host's own, as "*" does.

    bool operator==(const NetworkRule&) const = default;
};

/// An empty optional lifts a limit. Each limit is for one cell.
struct Network {
    std::vector<NetworkRule> allow{};                    ///< If empty, there is no network.
    std::optional<std::filesystem::path> upstream_ca{};  ///< Trusted beside the system's authorities.
    std::string upstream_proxy{};                        ///< As in "http://proxy.example.com:3128".
    /// The host's environment variable that holds the upstream proxy's "USER:PASSWORD".
    std::string upstream_login_env{};
    std::optional<std::uint64_t> rate = 1000;  ///< Requests a second.
    std::optional<std::uint64_t> connections = 128;
    std::optional<ByteSize> upload = gibibytes(1);
    std::optional<ByteSize> download = gibibytes(10);

    bool operator==(const Network&) const = default;
};

/// Says where a secret's value comes from, and never holds the value. If neither `from_env` nor `from_file`
/// is set, a callback in Options::secrets supplies it.
struct Secret {
    std::string from_env{};
    std::optional<std::filesystem::path> from_file{};
    std::vector<std::string> hosts{};
    std::vector<std::string> headers{"Authorization"};
    std::optional<Duration> ttl{};  ///< From the start of each call or session.
    bool file = false;              ///< The code can read the value itself, in /config.

    bool operator==(const Secret&) const = default;
};

struct SecretRequest {
    std::string name{};
    std::optional<Duration> ttl{};
    std::string agent{};
    std::string tenant{};
    std::string task{};
};

/// Returns a secret's value for one call or session. Runs on the thread that starts that call or session.
using SecretCallback = std::function<std::string(const SecretRequest&)>;

struct DataLoss {
    std::vector<std::string> detect{"private_key", "token", "card"};
    std::vector<std::string> patterns{};  ///< In RE2's syntax.
    bool redact = false;                  ///< Also mask matches in output and returned files.

    bool operator==(const DataLoss&) const = default;
};

/// One HTTP request, or one connection that was not read as HTTP.
struct NetworkRequest {
    std::string protocol{};  ///< "https", "http", "tls" or "tcp".
    /// The code chose `host`, `method` and `path`. Each is one line, with data-loss matches masked.
    std::string host{};
    std::string method{};
    std::string path{};
    std::uint16_t port = 0;
    bool allowed = false;
    std::uint16_t status = 0;            ///< The HTTP status that the code received, or 0 for none.
    std::string reason{};                ///< Why the request was refused or failed.
    std::vector<std::string> secrets{};  ///< The names of the secrets that the proxy inserted.
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_received = 0;
    double seconds = 0;

    bool operator==(const NetworkRequest&) const = default;
};

}  // namespace agentbox
