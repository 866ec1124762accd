#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "host/local/cell_pool.hpp"
#include "host/local/output_redactor.hpp"
#include "host/local/proxy_process.hpp"
#include "host/local/secrets.hpp"
#include "host/planning/planner.hpp"
#include "host/remote/remote_client.hpp"
#include "host/remote/remote_planner.hpp"
#include "host/scheduler/concurrency_limit.hpp"

namespace agentbox::host {

/// The helpers for the calls that have one policy and one tenant: a spawner with its templates, and a proxy.
/// For a server, it is a dialer.
class Realm {
public:
    /// `tenant` is set where the policy has a quota for it.
    Realm(Policy policy, std::optional<std::string> tenant, std::shared_ptr<Lane> turns)
        : policy{std::move(policy)}, tenant{std::move(tenant)}, turns{std::move(turns)} {}

    /// Returns once a first cell has been built and any preloading is done. If it throws, it can be tried
    /// again. With no `maker`, it takes the first of the policy's levels that works.
    void open(const Policy& ceiling, const Options& options,
              const std::shared_ptr<const TaskMaker>& maker = nullptr);

    // These are for one that is open.
    [[nodiscard]] const TaskMaker& tasks() const { return *maker_; }

    /// Null for a server.
    [[nodiscard]] const Planner* planner() const { return dynamic_cast<const Planner*>(maker_.get()); }
    [[nodiscard]] const protocol::TemplateReady& preloaded() const { return preloaded_; }
    [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

    /// What the audit log says of all its calls.
    [[nodiscard]] const std::string& setting() const { return setting_; }

    /// For a new call or session. Null if the policy has nothing of the kind.
    [[nodiscard]] std::shared_ptr<const Egress> egress_for(const Job& job) const;

    // For the engine's thread.
    [[nodiscard]] CellPool& pool() const { return *pool_; }
    [[nodiscard]] RemoteClient& dialer() const { return *dialer_; }
    void watch(sys::PollSet& events);
    void shut();

    const Policy policy;
    const std::optional<std::string> tenant;
    const std::shared_ptr<Lane> turns;  ///< Its tenant's, if that has a limit on concurrency.

private:
    void open_egress(const Policy& ceiling, const Options& options);
    void open_cells(const Planner& planner, const Options& options);
    void open_server(const RemotePlanner& planner);

    std::mutex opening_;
    std::atomic<bool> is_open_ = false;
    bool is_shut_ = false;
    std::shared_ptr<const TaskMaker> maker_;
    std::optional<SecretSources> secrets_;
    std::unique_ptr<egress::Redaction> redaction_;
    std::unique_ptr<ProxyProcess> proxy_;
    std::unique_ptr<CellPool> pool_;
    std::unique_ptr<RemoteClient> dialer_;
    std::vector<std::string> warnings_;
    protocol::TemplateReady preloaded_;
    std::string setting_;
};

}  // namespace agentbox::host
