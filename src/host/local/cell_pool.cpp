#include "host/local/cell_pool.hpp"

#include <algorithm>

#include <sys/socket.h>

#include "base/launcher/helper_process.hpp"
#include "base/sys/process.hpp"
#include "host/local/host_restrictions.hpp"

namespace agentbox::host {
namespace {

using protocol::CellKind;
using protocol::Failure;
using sys::Clock;

constexpr auto kinds = {CellKind::native, CellKind::python};
constexpr std::size_t spare_engines = 2;
constexpr auto spare_lifetime = std::chrono::seconds{30};
constexpr auto longest_build = std::chrono::minutes{5};  // This includes a template's imports.
constexpr auto longest_deferral = std::chrono::milliseconds{20};
constexpr auto deferral_after_call = std::chrono::microseconds{500};  // Lets the call's caller wake first.
constexpr auto spawner_exit_timeout = std::chrono::seconds{20};
constexpr auto busy_pause = std::chrono::milliseconds{20};
constexpr auto busy_patience = std::chrono::seconds{10};

bool is_standard(const protocol::CellSpec& spec) {
    return spec.inputs.empty() && !spec.runs_compiled_code && !spec.needs_proc && !spec.is_session &&
           spec.overlay.empty() && spec.writes.empty();
}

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

SpawnerProcess::SpawnerProcess(const protocol::Plan& plan) {
    auto [pid, socket] = launcher::start_helper("agentbox-spawner");
    handle_ = sys::duplicate(sys::open_process(pid).get());
    channel = {std::move(socket), protocol::Peer::trusted};
    channel.post(plan);
}

SpawnerProcess::~SpawnerProcess() {
    ::shutdown(channel.fd(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
    try {
        if (!sys::wait_for(handle_.get(), POLLIN, spawner_exit_timeout)) sys::kill_process(handle_.get());
    } catch (const std::system_error&) {
        sys::kill_process(handle_.get());
    }
    sys::reap_process(handle_.get());
}

void Claim::throw_if_failed() const {
    if (!failure) return;
    if (failure->cause != Failure::Cause::refused || !needs_namespaces)
        std::rethrow_exception(protocol::to_exception(*failure));
    throw HostError{failure->message + "." + explain_refusal(failure->message, gather_host_facts()) +
                    "\n  Or choose isolation = \"process\", which needs no namespaces and is weaker."};
}

CellPool::CellPool(const protocol::Plan& plan, const levels::Traits& level, Enforced planned,
                   std::optional<std::size_t> spares)
    : plan_{plan},
      level_{level},
      planned_{std::move(planned)},
      usual_spares_{
          spares.value_or(plan.engine ? spare_engines : std::min<std::size_t>(sys::usable_cores() + 1, 8))},
      most_extra_spares_{spares || plan.engine ? 0 : 4 * usual_spares_},
      most_orders_{
          std::min<std::size_t>(plan.engine ? sys::usable_cores() : (2 * sys::usable_cores()) + 2, 64)} {}

std::shared_ptr<Claim> CellPool::claim(protocol::CellSpec spec) {
    auto claim =
        std::make_shared<Claim>(Claim{.spec = std::move(spec), .needs_namespaces = level_.has_namespaces});
    if (claim->spec.kind == CellKind::python && no_template_) {
        claim->failure = no_template_;
        return claim;
    }
    if (is_standard(claim->spec)) {
        expect(claim->spec.kind);
        if (auto& ready = spares_of(claim->spec.kind).ready; !ready.empty()) {
            claim->cell = std::move(ready.front());
            ready.pop_front();
            if (!deferred_until_) deferred_until_ = Clock::now() + longest_deferral;
            return claim;
        }
        auto& extra = spares_of(claim->spec.kind).extra;
        extra = std::min(extra + (2 * usual_spares_), most_extra_spares_);
    }
    return claims_.emplace_back(std::move(claim));
}

void CellPool::expect(CellKind kind) {
    spares_of(kind).wanted_until = Clock::now() + spare_lifetime;
}

void CellPool::put_back(CellKind kind, std::unique_ptr<Cell> cell) {
    spares_of(kind).ready.push_front(std::move(cell));
}

void CellPool::watch(sys::PollSet& events) {
    std::erase_if(claims_, [](const auto& claim) { return claim.use_count() == 1 || claim->answered(); });
    try {
        expire(events);
        if (!defers_maintenance(events)) do_maintenance(events);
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
    for (Spares& each : spares_) {
        for (const auto& cell : each.ready) {  // A spare's socket becomes readable only if it dies.
            events.watch(cell->channel.fd(), POLLIN, [&each, dead = cell.get()] {
                std::erase_if(each.ready, [&](const auto& spare) { return spare.get() == dead; });
                each.wanted_until.reset();
            });
        }
    }
    events.watch(spawner_->channel.fd(), spawner_->channel.events(), [this] { receive_from_spawner(); });
}

/// Building and destroying cells would take CPU from a call that has just begun. While there are enough
/// spares, that work is deferred until the call ends, for a few milliseconds at most.
bool CellPool::defers_maintenance(sys::PollSet& events) {
    if (!deferred_until_) return false;
    const auto now = Clock::now();
    if (!released_->empty()) deferred_until_ = std::min(*deferred_until_, now + deferral_after_call);
    const auto runs_low = [this](const Spares& each) {
        return each.wanted_until && 2 * each.ready.size() < usual_spares_ + each.extra;
    };
    if (now >= *deferred_until_ || !claims_.empty() || std::ranges::any_of(spares_, runs_low))
        deferred_until_.reset();
    events.wake_at(deferred_until_);
    return deferred_until_.has_value();
}

void CellPool::do_maintenance(sys::PollSet& events) {
    if (Clock::now() >= no_orders_until_) {
        place_orders();
    } else {
        events.wake_at(no_orders_until_);
    }
    if (!spawner_) return;
    for (const auto id : std::exchange(*released_, {})) spawner_->channel.post(protocol::ReleaseCell{id});
}

void CellPool::expire(sys::PollSet& events) {
    for (Spares& each : spares_) {
        if (each.wanted_until && *each.wanted_until <= Clock::now()) each.wanted_until.reset();
        if (!each.wanted_until) each = {};
        events.wake_at(each.wanted_until);
    }
    if (orders_.empty()) return;
    const auto deadline = orders_.begin()->second.deadline;
    if (deadline <= Clock::now()) throw HostError{"a cell was still not built after five minutes"};
    events.wake_at(deadline);
}

void CellPool::place_orders() {
    std::array<std::size_t, 2> coming{};
    for (const auto& entry : orders_)
        coming.at(static_cast<std::size_t>(entry.second.kind)) += entry.second.is_standard ? 1 : 0;
    for (const auto& claim : claims_) {
        if (orders_.size() >= most_orders_) return;
        if (claim->ordered) continue;
        auto& unclaimed = coming.at(static_cast<std::size_t>(claim->spec.kind));
        if (!is_standard(claim->spec)) {
            claim->ordered = order(claim->spec);
        } else if (unclaimed > 0) {
            --unclaimed;
        } else {
            order(claim->spec);
        }
    }
    for (const auto kind : kinds) {
        auto have = spares_of(kind).ready.size() + coming.at(static_cast<std::size_t>(kind));
        // While spares remain, build fewer at once, so that calls still find a free core.
        const auto most =
            spares_of(kind).ready.empty() ? most_orders_ : std::max<std::size_t>(most_orders_ / 4, 1);
        for (; spares_of(kind).wanted_until && have < usual_spares_ + spares_of(kind).extra &&
               orders_.size() < most;
             ++have) {
            order({.kind = kind, .inputs = {}});
        }
    }
}

protocol::CellId CellPool::order(const protocol::CellSpec& spec) {
    if (!spawner_) {
        spawner_.emplace(plan_);
        released_ = std::make_shared<Cell::ReleaseList>();
    }
    const auto id = next_id_++;
    spawner_->channel.post(protocol::BuildCell{id, spec});
    orders_[id] = {spec.kind, is_standard(spec), Clock::now() + longest_build, nullptr};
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
                               had_template_ = true;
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
    order.cell = std::make_unique<Cell>(message.id, released_, spawner.take_descriptor());
    *order.cell->counters =
        cgroups::Counters{message.meter, message.has_report ? spawner.take_descriptor() : sys::Fd{}};
    order.cell->enforced = with_host_protections(planned_, host_, order.kind);
    if (std::string& disk = order.cell->enforced.disk; !disk.empty() && !plan_.cell.limits.disk)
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
    if (const auto claim = claim_awaiting(id, order)) {
        claim->cell = std::move(order.cell);
    } else if (order.is_standard) {
        spares_of(order.kind).ready.push_back(std::move(order.cell));
    }
    orders_.erase(id);
}

std::shared_ptr<Claim> CellPool::claim_awaiting(protocol::CellId id, const Order& order) {
    const auto found = std::ranges::find_if(claims_, [&](const auto& claim) {
        if (claim->answered() || claim.use_count() == 1) return false;
        return order.is_standard ? is_standard(claim->spec) && claim->spec.kind == order.kind
                                 : claim->ordered == id;
    });
    return found == claims_.end() ? nullptr : *found;
}

void CellPool::fail(protocol::CellId id, const Failure& failure) {
    const Order order = std::move(orders_.extract(id).mapped());
    const auto claim = claim_awaiting(id, order);
    // Stop wanting spares of this kind, or the failing order would be repeated for ever.
    if (order.is_standard) spares_of(order.kind).wanted_until.reset();
    if (order.kind == CellKind::python && !had_template_ && failure.cause == Failure::Cause::host)
        no_template_ = failure;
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
    spares_ = {};
    spawner_.reset();
}

}  // namespace agentbox::host
