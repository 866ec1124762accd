#include "host/scheduler/backend.hpp"

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "host/planning/levels.hpp"
#include "host/remote/remote_run.hpp"
#include "host/scheduler/audit_record_builder.hpp"
#include "model/policy/network.hpp"

namespace agentbox::host {
namespace {

using protocol::CellKind;

void build_first(CellPool& pool, protocol::CellSpec spec) {
    const auto claim = pool.claim(std::move(spec));
    while (!claim->answered()) {
        sys::PollSet events;
        pool.watch(events);
        events.wait();
    }
    claim->throw_if_failed();
    if (claim->spec.inputs.empty()) pool.put_back(claim->spec.kind, std::move(claim->cell));
}

}  // namespace

void Realm::open(const Policy& ceiling, const Options& options,
                 const std::shared_ptr<const TaskMaker>& maker) {
    if (is_open_) return;
    const std::lock_guard lock{opening_};
    if (is_shut_) sys::throw_closed();
    if (is_open_) return;
    if (!options.audit_log.path.empty())
        setting_ = describe_setting(policy, ceiling, options.preload, options.audit_log.content);
    const auto open_with = [&](std::shared_ptr<const TaskMaker> chosen) {
        maker_ = std::move(chosen);
        secrets_.reset();
        if (planner() == nullptr) return open_server(dynamic_cast<const RemotePlanner&>(*maker_));
        open_egress(ceiling, options);
        open_cells(*planner(), options);
    };
    if (maker) {
        open_with(maker);
    } else {
        at_first_level(policy, [&](Isolation level) {
            open_with(TaskMaker::for_level(policy, level, options, tenant));
        });
    }
    is_open_ = true;
}

void Realm::open_egress(const Policy& ceiling, const Options& options) {
    auto callbacks = options.secrets;
    std::erase_if(callbacks, [&](const auto& entry) {
        return ceiling.secrets.contains(entry.first) && !policy.secrets.contains(entry.first);
    });
    secrets_.emplace(policy.secrets, std::move(callbacks));
    if (!policy.secrets.empty() || policy.data_loss.redact)
        redaction_ = std::make_unique<egress::Redaction>(policy.data_loss);
    if (!policy.network.allow.empty()) proxy_ = std::make_unique<ProxyProcess>(policy::plan_proxy(policy));
}

void Realm::open_cells(const Planner& planner, const Options& options) {
    // Spares would use up a tenant's quota.
    auto pool =
        std::make_unique<CellPool>(planner.plan(), planner.declared(), tenant ? 0 : options.spare_cells);
    const auto inputs = planner.inputs_with({});
    const bool preloads = planner.plan().python.preloads;
    if (planner.has_warm_path() && inputs.empty()) pool->expect(CellKind::python);
    build_first(*pool, {preloads ? CellKind::python : CellKind::native, inputs});
    if (tenant) pool->drop_spares();
    warnings_ = pool->host().warnings;
    preloaded_ = pool->preloaded();
    pool_ = std::move(pool);
}

/// The server prints a line for each thing that its ceiling withholds.
void Realm::open_server(const RemotePlanner& planner) {
    auto dialer = std::make_unique<RemoteClient>(policy.remote);
    const Task task = planner.prepare_check();
    const auto exchange = std::make_shared<CallChannel>(std::make_shared<sys::Wakeup>(), "", false);
    ViolationCollector witness{exchange};
    RemoteRun check{*dialer, task, task.remote.value_or(RemoteRequest{}), *exchange, witness};
    auto result = check.advance();
    for (const auto deadline = sys::Clock::now() + std::chrono::minutes{5}; !result;
         result = check.advance()) {
        if (sys::Clock::now() > deadline)
            throw HostError{"the server has been too busy to answer for five minutes"};
        sys::PollSet events;
        check.watch(events);
        events.wait();
    }
    warnings_.clear();
    for (const auto line : sys::split(result->out, "\n"))
        warnings_.push_back("the server withholds " + remote::one_line(line));
    dialer_ = std::move(dialer);
}

std::shared_ptr<const Egress> Realm::egress_for(const Job& job) const {
    if (!secrets_ || (!proxy_ && !redaction_)) return nullptr;
    return std::make_shared<Egress>(Egress{proxy_.get(), redaction_.get(), secrets_->fetch(job)});
}

void Realm::watch(sys::PollSet& events) {
    if (!is_open_) return;
    if (pool_) pool_->watch(events);
    if (dialer_) dialer_->watch(events);
    if (proxy_) proxy_->watch(events);
}

void Realm::shut() {
    const std::lock_guard lock{opening_};
    is_shut_ = true;
    pool_.reset();
    dialer_.reset();
    if (proxy_) proxy_->stop();
}

}  // namespace agentbox::host
