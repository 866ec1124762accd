#include "host/local/spares.hpp"

#include <algorithm>

#include "base/sys/path.hpp"
#include "host/local/proxy_link.hpp"
#include "host/scheduler/spare_budget.hpp"

namespace agentbox::host {
namespace {

using protocol::LateFolders;

constexpr std::size_t spare_engines = 2;
constexpr auto wanted_after_a_call = std::chrono::seconds{30};

// A tenant's spares count against its quota, so it gets one for each of these amounts.
constexpr std::uint64_t tasks_for_each_spare = 128;
constexpr std::uint64_t memory_for_each_spare = mebibytes(512).bytes;
constexpr std::uint64_t most_quota_slots = 64;

bool takes_late_inputs(const protocol::Plan& plan) {
    constexpr std::uint64_t tasks_while_waiting = 3;  // Init, the worker, and the child that mounts.
    return plan.cell.has_own_mounts() && !plan.engine && !plan.store_folder &&
           plan.cell.limits.tasks.value_or(tasks_while_waiting) >= tasks_while_waiting;
}

bool takes_late_overlay(const protocol::CellPlan& plan) {
    const auto would_be_covered = [](const std::string& path) {
        return sys::is_within(path, layout::workspace);
    };
    // A worker that may gain privileges cannot add Landlock rules. With a writable root, it needs none.
    return (!plan.grants_root() || plan.has_writable_root()) &&
           std::ranges::none_of(plan.under_scratch, would_be_covered);
}

}  // namespace

std::optional<SpareKind> spare_kind_for(const protocol::CellSpec& spec, const protocol::Plan& plan) {
    if (spec.runs_compiled_code || spec.needs_proc || spec.is_session || !spec.writes.empty())
        return std::nullopt;
    if (spec.inputs.empty() && spec.overlay.empty()) return SpareKind{spec.kind};
    if (!takes_late_inputs(plan) || (!spec.overlay.empty() && !takes_late_overlay(plan.cell)))
        return std::nullopt;
    return SpareKind{spec.kind, spec.overlay.empty() ? LateFolders::inputs : LateFolders::overlay};
}

SpareCounts spare_counts_for(const protocol::Plan& plan, std::optional<std::size_t> given) {
    const std::size_t usual = given.value_or(plan.engine ? spare_engines : usual_spare_count());
    const auto& quota = plan.cell.limits.quota;
    if (!quota) return {usual, given || plan.engine ? 0 : 4 * usual};
    if (plan.engine) return {};  // An engine takes too much of a quota.
    const auto slots =
        std::min({most_quota_slots, quota->tasks.value_or(protocol::unlimited) / tasks_for_each_spare,
                  quota->memory.value_or(protocol::unlimited) / memory_for_each_spare});
    // With one of each kind, the few slots reach more kinds.
    return {.usual = std::min<std::size_t>({usual, slots, 1}), .quota_slots = slots};
}

std::unique_ptr<QuotaSlot> Spares::try_take_slot(const std::string& tenant_folder) {
    if (was_refused_a_slot_ || tenant_folder.empty()) return nullptr;
    auto slot = QuotaSlot::try_take(tenant_folder, counts_.quota_slots);
    was_refused_a_slot_ = !slot;
    return slot;
}

void Spares::expect() {
    was_refused_a_slot_ = false;
    wanted_until_ = sys::Clock::now() + wanted_after_a_call;
}

void Spares::want_more() {
    extra_ = std::min(extra_ + (2 * counts_.usual), counts_.most_extra);
}

std::unique_ptr<Cell> Spares::take() {
    if (ready_.empty()) return nullptr;
    auto cell = std::move(ready_.front().cell);
    ready_.pop_front();
    return cell;
}

void Spares::trim(std::size_t most) {
    const auto now = sys::Clock::now();
    if (wanted_until_ && *wanted_until_ <= now) wanted_until_.reset();
    if (!wanted_until_) most = extra_ = 0;
    while (ready_.size() > most || (!ready_.empty() && ready_.front().since + longest_wait <= now))
        ready_.pop_front();
}

void Spares::watch(sys::PollSet& events) {
    events.wake_at(wanted_until_);
    for (const auto& spare : ready_) {
        // A spare's sockets become readable only if it or its proxy dies.
        const auto lose = [this, dead = spare.cell.get()] {
            std::erase_if(ready_, [&](const Spare& each) { return each.cell.get() == dead; });
            stop_wanting();
        };
        events.watch(spare.cell->channel.fd(), POLLIN, lose);
        if (spare.cell->proxy) events.watch(spare.cell->proxy->fd(), POLLIN, lose);
    }
}

}  // namespace agentbox::host
