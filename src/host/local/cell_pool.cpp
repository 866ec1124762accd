#include "host/local/cell_pool.hpp"

#include <algorithm>

#include "base/sys/process.hpp"
#include "host/local/host_restrictions.hpp"

namespace agentbox::host {
namespace {

using protocol::CellKind;
using protocol::Failure;
using protocol::LateFolders;
using sys::Clock;

constexpr auto longest_build = std::chrono::minutes{5};  // This includes a template's imports.
constexpr auto longest_deferral = std::chrono::milliseconds{20};
// Lets the caller wake first, and a short call that follows at once, as after a scan, finish.
constexpr auto deferral_after_call = std::chrono::milliseconds{2};
constexpr auto busy_pause = std::chrono::milliseconds{20};
constexpr auto busy_patience = std::chrono::seconds{10};
constexpr auto quiet_before_starting_python = std::chrono::milliseconds{100};

Enforced with_host_protections(Enforced enforced, const protocol::SpawnerReady& host, CellKind kind) {
    constexpr std::array mechanisms{"cgroup-v2", "cgroup-v1", "rlimit"};
    enforced.limits = mechanisms.at(static_cast<std::size_t>(host.limits));
    enforced.seccomp = true;  // Init reports ready only once all these protections are in force.
    enforced.landlock = host.landlock;
    enforced.warm = kind == CellKind::python;
    enforced.unenforced = host.unenforced;
    enforced.observed = host.observes;
    enforced.users_pretended = host.pretends_users;
    if (host.storage != protocol::StorageKind::memory)
        enforced.disk = host.storage == protocol::StorageKind::disk_file ? "exact" : "sampled";
    return enforced;
}

}  // namespace

void Claim::throw_if_failed() const {
    if (!failure) return;
    if (failure->cause != Failure::Cause::refused || !needs_namespaces)
        std::rethrow_exception(protocol::to_exception(*failure));
    throw HostError{failure->message + "." + explain_refusal(failure->message, gather_host_facts()) +
                    "\n  Or choose isolation = \"process\", which needs no namespaces and is weaker."};
}

CellPool::CellPool(const PoolSettings& settings)
    : settings_{settings},
      most_orders_{std::min<std::size_t>(
          settings.plan.engine ? sys::usable_cores() : (2 * sys::usable_cores()) + 2, 64)} {}

void CellPool::adopt(std::unique_ptr<SpawnerProcess> spawner) {
    if (!spawner || !spawner->try_complete(settings_.plan)) return;
    spawner_ = std::move(spawner);
    released_ = std::make_shared<Cell::ReleaseList>();
}

std::shared_ptr<Claim> CellPool::claim(protocol::CellSpec spec, std::optional<SpareKind> spare_kind) {
    auto claim = std::make_shared<Claim>(
        Claim{.spec = std::move(spec),
              .needs_namespaces = settings_.level.has_namespaces,
              .takes_any_cell = spare_kind && spare_kind->late_folders == LateFolders::none});
    last_claim_ = claim->made;
    if (claim->spec.kind == CellKind::python && no_python_) {
        claim->failure = no_python_;
        return claim;
    }
    if (spare_kind) expect(*spare_kind);
    if (auto spare = spare_kind ? spares_of(*spare_kind).take() : nullptr; spare && spare_kind) {
        give_spare(*claim, std::move(spare), *spare_kind);
    } else if (starts_python({claim->spec.kind})) {
        // The call then starts cold, which is quicker than waiting.
        claim->failure = Failure{.message = "no interpreter is ready"};
    } else if (spare_kind) {
        spares_of(*spare_kind).want_more();
    }
    if (!claim->answered()) claims_.push_back(claim);
    return claim;
}

void CellPool::give_spare(Claim& claim, std::unique_ptr<Cell> spare, SpareKind kind) {
    if (!deferred_until_) deferred_until_ = Clock::now() + longest_deferral;
    if (kind.late_folders == LateFolders::none) {
        claim.cell = std::move(spare);
        return;
    }
    const auto id = spare->id();
    claim.ordered = id;
    spawner_->channel.post(protocol::AttachFolders{id, claim.spec});
    orders_[id] = {kind.kind, std::nullopt, Clock::now() + longest_build, std::move(spare)};
}

void CellPool::put_back(CellKind kind, std::unique_ptr<Cell> cell) {
    expect({kind});
    if (settings_.spares.usual > 0) return add_spare({kind}, std::move(cell), nullptr);
    spares_of({kind}).add(std::move(cell), nullptr);  // With no spares, it still serves the first call.
}

void CellPool::change_tenant(const std::string& tenant) {
    if (!settings_.plan.cell.limits.quota) return;  // Then a spare belongs to no tenant.
    tenant_ = tenant;
    tenant_folder_.clear();
    first_of_tenant_ = next_id_;
    for (auto& [kind, spares] : spares_) spares.clear();
    for (auto& [id, order] : orders_) order.spare_kind.reset();
    if (spawner_) spawner_->channel.post(protocol::ChangeTenant{tenant});
}

bool CellPool::starts_python(SpareKind kind) const {
    return kind.kind == CellKind::python && settings_.plan.python.starts_in_cell;
}

std::size_t CellPool::coming(SpareKind kind) const {
    return std::ranges::count_if(orders_, [&](const auto& entry) { return entry.second.spare_kind == kind; });
}

/// Each Cell holds a share of `released_`.
std::size_t CellPool::cells_in_use() const {
    if (!released_) return 0;
    auto count = static_cast<std::size_t>(released_.use_count()) - 1;
    for (const auto& [kind, spares] : spares_) count -= spares.ready();
    for (const auto& [id, order] : orders_) count -= order.cell ? 1 : 0;
    return count;
}

std::optional<Clock::time_point> CellPool::unused_since() const {
    return claims_.empty() && cells_in_use() == 0 ? std::optional{last_claim_} : std::nullopt;
}

void CellPool::count_spares(SpareBudget& budget) const {
    for (const auto& [kind, spares] : spares_) {
        if (spares.wanted() > 0) budget.count(spares.wanted(), spares.ready() + coming(kind));
    }
}

void CellPool::watch(sys::PollSet& events, SpareBudget& budget) {
    std::erase_if(claims_, [](const auto& claim) { return claim.use_count() == 1 || claim->answered(); });
    try {
        for (auto& [kind, spares] : spares_) spares.trim(budget.share());
        if (!defers_maintenance(events, budget)) do_maintenance(events, budget);
        check_deadlines(events);
        if (!spawner_) return;
        spawner_->channel.flush();
    } catch (const std::runtime_error& error) {
        lose_spawner(protocol::to_failure(error));
        events.wake_at(Clock::now());
        return;
    }
    for (auto& [id, order] : orders_) {
        if (order.cell)
            events.watch(order.cell->channel.fd(), POLLIN, [this, id = id] { receive_from_cell(id); });
    }
    for (auto& [kind, spares] : spares_) spares.watch(events);
    events.watch(spawner_->channel.fd(), spawner_->channel.events(), [this] { receive_from_spawner(); });
}

/// Building and destroying cells would take CPU from a call that has just begun. While there are enough
/// spares, that work is deferred until the call ends, for a few milliseconds at most.
bool CellPool::defers_maintenance(sys::PollSet& events, const SpareBudget& budget) {
    if (!deferred_until_) return false;
    const auto now = Clock::now();
    if (released_ && !released_->empty())
        deferred_until_ = std::min(*deferred_until_, now + deferral_after_call);
    const auto runs_low = [&](const auto& entry) {
        return entry.second.ready() < std::min(entry.second.wanted(), budget.share()) / 2;
    };
    const auto needs_order = [](const auto& claim) { return !claim->ordered; };
    if (now >= *deferred_until_ || std::ranges::any_of(claims_, needs_order) ||
        std::ranges::any_of(spares_, runs_low))
        deferred_until_.reset();
    events.wake_at(deferred_until_);
    return deferred_until_.has_value();
}

void CellPool::do_maintenance(sys::PollSet& events, SpareBudget& budget) {
    if (Clock::now() >= no_orders_until_) {
        std::map<SpareKind, std::size_t> unclaimed;
        for (const auto& [kind, spares] : spares_) unclaimed[kind] = coming(kind);
        order_for_claims(unclaimed);
        for (const auto& [kind, count] : unclaimed) order_spares(kind, count, budget, events);
    } else {
        events.wake_at(no_orders_until_);
    }
    if (!spawner_) return;
    for (const auto id : std::exchange(*released_, {})) spawner_->channel.post(protocol::ReleaseCell{id});
}

void CellPool::check_deadlines(sys::PollSet& events) const {
    for (const auto& [id, order] : orders_) {
        if (order.deadline <= Clock::now()) throw HostError{"a cell was still not built after five minutes"};
        events.wake_at(order.deadline);
    }
}

/// Takes from `unclaimed` the spares that are being built, and that a claim is waiting for.
void CellPool::order_for_claims(std::map<SpareKind, std::size_t>& unclaimed) {
    for (const auto& claim : claims_) {
        if (orders_.size() >= most_orders_) return;
        if (claim->ordered) continue;
        const SpareKind kind{claim->spec.kind};
        if (!claim->takes_any_cell) {
            claim->ordered = order(claim->spec, std::nullopt);
        } else if (unclaimed[kind] > 0) {
            --unclaimed[kind];
        } else {
            order(claim->spec, kind);
        }
    }
}

void CellPool::order_spares(SpareKind kind, std::size_t coming, SpareBudget& budget, sys::PollSet& events) {
    Spares& spares = spares_of(kind);
    const auto wanted = std::min(spares.wanted(), budget.share());
    // An interpreter that is started ahead takes more CPU time than a cold one, so it waits for a lull.
    const auto lull = last_claim_ + quiet_before_starting_python;
    if (starts_python(kind) && cells_in_use() + claims_.size() > 0 && Clock::now() < lull)
        return events.wake_at(lull);
    // While spares remain, build fewer at once, so that calls still find a free core.
    const bool is_urgent = spares.ready() == 0 && !starts_python(kind);
    const auto most_orders = is_urgent ? most_orders_ : std::max<std::size_t>(most_orders_ / 4, 1);
    const bool has_quota = settings_.plan.cell.limits.quota.has_value();
    for (auto have = spares.ready() + coming; have < wanted && orders_.size() < most_orders; ++have) {
        if (!budget.try_take()) return;
        auto slot = has_quota ? spares.try_take_slot(tenant_folder_) : nullptr;
        if (has_quota && !slot) return budget.give_back();
        const auto id = order({.kind = kind.kind, .inputs = {}, .late_folders = kind.late_folders}, kind);
        orders_.at(id).slot = std::move(slot);
    }
}

protocol::CellId CellPool::order(const protocol::CellSpec& spec, std::optional<SpareKind> spare_kind) {
    if (!spawner_) {
        auto plan = settings_.plan;
        if (auto& quota = plan.cell.limits.quota; quota && tenant_) quota->tenant = *tenant_;
        spawner_ = std::make_unique<SpawnerProcess>(std::move(plan));
        released_ = std::make_shared<Cell::ReleaseList>();
    }
    const auto id = next_id_++;
    spawner_->channel.post(protocol::BuildCell{id, spec});
    orders_[id] = {spec.kind, spare_kind, Clock::now() + longest_build, nullptr};
    return id;
}

void CellPool::receive_from_spawner() {
    try {
        const bool open = spawner_ && spawner_->channel.fill();
        while (auto message = spawner_ ? spawner_->channel.next() : std::nullopt) {
            std::visit(protocol::Overloaded{
                           [this](protocol::SpawnerReady& ready) { host_ = std::move(ready); },
                           [this](protocol::TemplateReady& ready) {
                               preloaded_ = std::move(ready);
                               had_python_ = true;
                           },
                           [this](const protocol::CellBuilt& cell) { built(cell, spawner_->channel); },
                           [this](const protocol::CellFailed& cell) { fail(cell.id, cell.failure); },
                           [this](const Failure& failure) { lose_spawner(failure); },
                       },
                       *message);
        }
        if (!open && spawner_)
            throw HostError{"agentbox-spawner ended unexpectedly; the next call starts another"};
    } catch (const std::runtime_error& error) {
        lose_spawner(protocol::to_failure(error));
    }
}

void CellPool::built(const protocol::CellBuilt& message, protocol::FrameSocket& spawner) {
    Order& order = orders_.at(message.id);
    if (message.id >= first_of_tenant_) tenant_folder_ = message.meter.tenant_folder;
    order.cell = std::make_unique<Cell>(message.id, released_, spawner.take_descriptor());
    *order.cell->counters =
        cgroups::Counters{message.meter, message.has_report ? spawner.take_descriptor() : sys::Fd{}};
    order.cell->enforced = with_host_protections(settings_.planned, host_, order.kind);
    if (std::string& disk = order.cell->enforced.disk; !disk.empty() && !settings_.plan.cell.limits.disk)
        disk = "unlimited";
}

void CellPool::receive_from_cell(protocol::CellId id) {
    Order& order = orders_.at(id);
    Cell& cell = *order.cell;
    try {
        const bool open = cell.channel.fill();
        const auto message = cell.channel.next();
        if (!message && open) return;
        if ((!message || std::holds_alternative<Failure>(*message)) && cell.counters->memory_kills() > 0)
            throw PolicyError{"limits.memory is too low to build a cell"};
        if (!message) throw HostError{"a cell ended while it was being built"};
        if (const auto* failure = std::get_if<Failure>(&*message)) return fail(id, *failure);
        if (!std::holds_alternative<protocol::Ready>(*message)) throw HostError{"a cell spoke out of turn"};
    } catch (const std::runtime_error& error) {
        return fail(id, protocol::to_failure(error));
    }
    if (const auto guest = cell.counters->guest_report())
        cell.enforced.landlock = static_cast<int>(guest->landlock);
    cell.cpu_before = cell.counters->cpu_time().value_or(Duration::zero());
    built_kinds_.insert(order.kind);
    had_python_ = had_python_ || order.kind == CellKind::python;
    if (const auto claim = claim_awaiting(id, order)) {
        claim->cell = std::move(order.cell);
    } else if (order.spare_kind) {
        add_spare(*order.spare_kind, std::move(order.cell), std::move(order.slot));
    }
    orders_.erase(id);
}

void CellPool::add_spare(SpareKind kind, std::unique_ptr<Cell> cell, std::unique_ptr<QuotaSlot> slot) try {
    if (settings_.plan.cell.limits.quota && !slot) return;  // It was built for a claim that is gone.
    settings_.prepare_spare(*cell);
    spares_of(kind).add(std::move(cell), std::move(slot));
} catch (const std::runtime_error&) {
    spares_of(kind).stop_wanting();  // The next call will meet the same error, and report it.
}

std::shared_ptr<Claim> CellPool::claim_awaiting(protocol::CellId id, const Order& order) {
    const auto found = std::ranges::find_if(claims_, [&](const auto& claim) {
        if (claim->answered() || claim.use_count() == 1) return false;
        return claim->takes_any_cell ? order.spare_kind == SpareKind{claim->spec.kind} : claim->ordered == id;
    });
    return found == claims_.end() ? nullptr : *found;
}

void CellPool::fail(protocol::CellId id, const Failure& failure) {
    if (!orders_.contains(id)) return;  // Both a spare and the spawner may report that it got no folders.
    const Order order = std::move(orders_.extract(id).mapped());
    const auto claim = claim_awaiting(id, order);
    // Stop wanting spares of this kind, or the failing order would be repeated for ever.
    if (order.spare_kind) spares_of(*order.spare_kind).stop_wanting();
    const bool may_pass = failure.cause == Failure::Cause::busy ||
                          (failure.cause != Failure::Cause::host && !starts_python({order.kind}));
    if (order.kind == CellKind::python && !had_python_ && !may_pass) no_python_ = failure;
    if (!claim) return;
    if (failure.cause == Failure::Cause::busy && Clock::now() - claim->made < busy_patience) {
        claim->ordered.reset();
        no_orders_until_ = Clock::now() + busy_pause;
    } else {
        claim->failure = failure;
    }
}

void CellPool::lose_spawner(const Failure& failure) {
    for (const auto& claim : claims_) {
        if (!claim->answered()) claim->failure = failure;
    }
    orders_.clear();
    for (auto& [kind, spares] : spares_) spares.clear();
    built_kinds_.clear();
    spawner_.reset();
}

}  // namespace agentbox::host
