#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <agentbox/job_names.hpp>
#include <agentbox/sandbox.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "host/local/cell.hpp"
#include "host/local/output_redactor.hpp"
#include "host/planning/program.hpp"

namespace agentbox::host {

/// The values of a policy's secrets for one call or session.
struct SecretValues {
    std::vector<protocol::SecretValue> for_proxy;
    std::vector<protocol::PutSecret> files;  ///< For /config.

    [[nodiscard]] std::vector<std::string> texts() const;
};

/// A backend's proxy, secrets and masking. Under most policies it has none of them, and does nothing.
class Egress {
public:
    /// Throws PolicyError unless each secret has exactly one source, and each stored one can be read.
    Egress(const Policy& policy, const Policy& ceiling, const Options& options);

    /// Fetches each value afresh. Throws what a callback throws, or a PolicyError that reveals no value.
    [[nodiscard]] SecretValues fetch_secrets(const detail::JobNames& names) const;

    // For the scheduler's thread.

    /// Starts a spare's proxy, which makes its certificate authority and then waits for `connect`.
    void prepare_spare(Cell& cell) const;
    /// Whether a spare's authority would outlast a call with this time limit.
    [[nodiscard]] bool spare_suits(std::optional<Duration> timeout) const;
    /// Gives a cell a proxy of its own unless it has one, and the secrets.
    void connect(Cell& cell, const Stage& stage, const SecretValues& secrets) const;
    /// Null if nothing is to be masked.
    [[nodiscard]] std::unique_ptr<OutputRedactor> make_redactor(const SecretValues& secrets) const;
    /// Empty if nothing is masked.
    [[nodiscard]] std::function<std::unique_ptr<egress::Masker>()> masker_maker(
        const SecretValues& secrets) const;

    void watch(sys::PollSet& events);
    void shut();

private:
    using Proxy = launcher::ResidentHelper<protocol::ToProxy, protocol::FromProxy>;

    void check_sources() const;
    void start_proxy(Cell& cell, Duration timeout) const;

    Duration usual_timeout_;
    std::map<std::string, Secret> secrets_;
    std::map<std::string, SecretCallback> callbacks_;
    std::unique_ptr<egress::Redaction> redaction_;
    std::unique_ptr<Proxy> proxy_;
};

}  // namespace agentbox::host
