#pragma once

#include "features/compilers/cache_builder.hpp"
#include "host/local/egress.hpp"
#include "host/local/pool_group.hpp"
#include "host/planning/planner.hpp"
#include "host/scheduler/backend.hpp"

namespace agentbox::host {

/// Plans a backend for any level whose cells are on this host. Compiles the policy immediately.
BackendStarter plan_local_backend(const Policy& policy, Isolation level, const Options& options,
                                  const BackendUse& use);

/// Spawners with their pools of cells, and a proxy if the policy has a network.
class LocalBackend final : public Backend {
public:
    /// Returns once a first cell has been built and any preloading is done. `early_spawner` may be null.
    LocalBackend(std::shared_ptr<const Planner> planner, std::unique_ptr<SpawnerProcess> early_spawner,
                 bool expects_calls, const Policy& ceiling, const Options& options);

    [[nodiscard]] std::unique_ptr<Execution> prepare_call(Job& job) const override;
    [[nodiscard]] PreparedSession prepare_session(Job& job,
                                                  const std::vector<std::string>& tools) const override;
    void check_paths(const Job& job) const override;
    [[nodiscard]] const std::vector<std::string>& warnings() const override { return warnings_; }
    void change_tenant(const std::string& tenant) override;
    void count_spares(SpareBudget& budget) const override { pools_->count_spares(budget); }
    void watch(sys::PollSet& events, SpareBudget& budget) override;
    void shut() override;

    /// Also makes the job's overlay absolute.
    [[nodiscard]] PlannedJob plan_session(Job& job) const;

    /// Unique among all the backends that this process has had. It changes with the tenant.
    [[nodiscard]] std::uint64_t id() const { return id_; }
    [[nodiscard]] const Planner& planner() const { return *planner_; }
    [[nodiscard]] const Egress& egress() const { return egress_; }
    [[nodiscard]] bool is_for_one_call() const { return is_for_one_call_; }
    /// For the scheduler's thread.
    [[nodiscard]] std::shared_ptr<Claim> claim_cell(const Stage& stage) const;
    [[nodiscard]] compilers::CacheBuilder& cache_builder() const { return *cache_builder_; }

private:
    void check_tool_paths(const Job& job, const protocol::CellSpec& cell) const;

    std::uint64_t id_;
    bool is_for_one_call_;
    std::shared_ptr<const Planner> planner_;
    Egress egress_;
    std::unique_ptr<PoolGroup> pools_;
    /// Set while no call is under way. The next claim passes it to the pools, on the scheduler's thread.
    mutable std::optional<std::string> next_tenant_;
    std::unique_ptr<compilers::CacheBuilder> cache_builder_;
    std::vector<std::string> warnings_;
    protocol::TemplateReady preloaded_;
};

/// In local_session.cpp. See Backend::prepare_session.
PreparedSession prepare_local_session(const LocalBackend& backend, Job& job,
                                      const std::vector<std::string>& tools);

}  // namespace agentbox::host
