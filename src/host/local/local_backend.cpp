#include "host/local/local_backend.hpp"

#include <algorithm>
#include <atomic>

#include "host/local/local_execution.hpp"
#include "levels/root/compile.hpp"
#include "levels/root/users_and_storage.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {
namespace {

using protocol::CellKind;

std::uint64_t next_backend_id() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
}

/// A spawner takes about as long to start as the Planner does to find the host's runtimes. Returns null for a
/// policy whose spawner needs more of the plan.
std::unique_ptr<SpawnerProcess> start_spawner_early(const Policy& policy, Isolation level) {
    if (level != Isolation::container || policy.filesystem.image || policy::has_users(policy) ||
        policy.filesystem.storage != Storage::memory)
        return nullptr;
    auto plan = levels::plan_limits_and_rules(policy, {}, {});
    levels::plan_storage(plan, policy);
    return std::make_unique<SpawnerProcess>(std::move(plan));
}

/// The scheduler does not watch the pool yet, so this waits for the cell itself.
std::unique_ptr<Cell> build_first_cell(CellPool& pool, const protocol::CellSpec& spec) {
    const auto claim = pool.claim(spec, std::nullopt);
    while (!claim->answered()) {
        sys::PollSet events;
        SpareBudget budget{1};  // That starts any Python template meanwhile.
        pool.count_spares(budget);
        budget.divide();
        pool.watch(events, budget);
        events.wait();
    }
    claim->throw_if_failed();
    return std::move(claim->cell);
}

}  // namespace

BackendStarter plan_local_backend(const Policy& policy, Isolation level, const Options& options,
                                  const BackendUse& use) {
    // Only the first start takes this, and that is before any fork can copy it.
    auto early_spawner = std::make_shared<std::unique_ptr<SpawnerProcess>>(
        use.tenant ? nullptr : start_spawner_early(policy, level));
    auto planner = std::make_shared<const Planner>(policy, level, options, use.tenant);
    // Under a policy with tenants, no call uses the ceiling's own backend.
    const bool expects_calls = use.is_for_ceiling && policy.tenants.empty();
    return [early_spawner, planner, expects_calls](const Policy& ceiling, const Options& current_options) {
        return std::make_unique<LocalBackend>(planner, std::move(*early_spawner), expects_calls, ceiling,
                                              current_options);
    };
}

LocalBackend::LocalBackend(std::shared_ptr<const Planner> planner,
                           std::unique_ptr<SpawnerProcess> early_spawner, bool expects_calls,
                           const Policy& ceiling, const Options& options)
    : id_{next_backend_id()},
      is_for_one_call_{options.single_call},
      planner_{std::move(planner)},
      egress_{planner_->policy(), ceiling, options},
      pools_{std::make_unique<PoolGroup>(PoolSettings{planner_->plan(), planner_->level(),
                                                      planner_->planned_protections(),
                                                      spare_counts_for(planner_->plan(), options.spare_cells),
                                                      [this](Cell& cell) {
                                                          // A spare VM's clock is set when it gets its proxy.
                                                          if (!planner_->plan().engine)
                                                              egress_.prepare_spare(cell);
                                                      }})},
      cache_builder_{std::make_unique<compilers::CacheBuilder>(planner_->policy(), planner_->level().level)} {
    const protocol::Plan& plan = planner_->plan();
    CellPool& pool = pools_->first();
    pool.adopt(std::move(early_spawner));
    const auto inputs = planner_->inputs().inputs_with({});
    const auto python = spare_kind_for(
        {.kind = CellKind::python, .inputs = inputs, .writes = planner_->inputs().writes_for({}, inputs)},
        plan);
    if (expects_calls && python && planner_->has_warm_path() && !plan.python.starts_in_cell)
        pool.expect(*python);
    const auto kind = plan.python.preloads ? CellKind::python : CellKind::native;
    auto first = build_first_cell(pool, {kind, inputs});
    if (expects_calls && inputs.empty()) pool.put_back(kind, std::move(first));
    warnings_ = pool.host().warnings;
    if (auto warning = policy::disk_too_large_for_memory(planner_->policy()))
        warnings_.push_back(std::move(*warning));
    preloaded_ = pool.preloaded();
}

/// A tool's paths were resolved when they were granted. One that has since become a link could lead anywhere.
void LocalBackend::check_tool_paths(const Job& job, const protocol::CellSpec& cell) const {
    if (job.tool.empty()) return;
    const Filesystem& granted = planner_->policy().filesystem;
    const auto check = [](const std::vector<ReadPath>& list, const std::filesystem::path& path) {
        if (std::ranges::count(list, path, &ReadPath::host) == 0)
            throw PolicyError{"read: one of the tool's paths has just changed; try again"};
    };
    for (const auto& input : cell.inputs) check(granted.read, input.from);
    for (const auto& folder : cell.writes) check(granted.write, folder.from);
    if (!cell.overlay.empty()) check(granted.read, cell.overlay);
}

std::unique_ptr<Execution> LocalBackend::prepare_call(Job& job) const {
    PlannedJob planned = planner_->plan_call(job, preloaded_);
    if (planned.program.compile) check_tool_paths(job, planned.program.compile->cell);
    check_tool_paths(job, planned.program.run.cell);
    return std::make_unique<LocalCall>(*this, std::move(planned), std::make_shared<SecretValues>());
}

PlannedJob LocalBackend::plan_session(Job& job) const {
    PlannedJob planned = planner_->plan_session(job, preloaded_);
    check_tool_paths(job, planned.program.run.cell);
    const protocol::CellSpec& cell = planned.program.run.cell;
    job.overlay = cell.workspace == layout::workspace ? cell.overlay : cell.overlay + ":" + cell.workspace;
    return planned;
}

PreparedSession LocalBackend::prepare_session(Job& job, const std::vector<std::string>& tools) const {
    return prepare_local_session(*this, job, tools);
}

void LocalBackend::check_paths(const Job& job) const {
    if (job.read.empty() && job.overlay.empty() && job.write.empty()) return;
    static_cast<void>(planner_->inputs().writes_for(job, planner_->inputs().inputs_with(job.read)));
    static_cast<void>(planner_->inputs().overlay_source(job.overlay));
}

void LocalBackend::change_tenant(const std::string& tenant) {
    id_ = next_backend_id();
    next_tenant_ = tenant;
}

std::shared_ptr<Claim> LocalBackend::claim_cell(const Stage& stage) const {
    if (const auto tenant = std::exchange(next_tenant_, std::nullopt)) pools_->change_tenant(*tenant);
    return pools_->claim(stage.cell, egress_.spare_suits(stage.timeout));
}

void LocalBackend::watch(sys::PollSet& events, SpareBudget& budget) {
    pools_->watch(events, budget);
    egress_.watch(events);
}

void LocalBackend::shut() {
    pools_.reset();
    cache_builder_.reset();
    egress_.shut();
}

}  // namespace agentbox::host
