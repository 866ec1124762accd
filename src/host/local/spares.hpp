#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "base/sys/poll_set.hpp"
#include "host/local/cell.hpp"
#include "host/local/quota_slot.hpp"

namespace agentbox::host {

/// The calls that one spare can serve.
struct SpareKind {
    protocol::CellKind kind = protocol::CellKind::native;
    protocol::LateFolders late_folders = protocol::LateFolders::none;

    auto operator<=>(const SpareKind&) const = default;
};

/// Returns the kind of spare that can serve `spec`, or nothing if its cell must be built for it.
std::optional<SpareKind> spare_kind_for(const protocol::CellSpec& spec, const protocol::Plan& plan);

struct SpareCounts {
    std::size_t usual = 0;
    std::size_t most_extra = 0;   ///< Kept once a burst of calls has used up the usual ones.
    std::size_t quota_slots = 0;  ///< For a tenant with a quota: the most spares of all kinds, anywhere.
};

/// `given` is Options::spare_cells.
SpareCounts spare_counts_for(const protocol::Plan& plan, std::optional<std::size_t> given);

/// A pool's stock of one kind of spare.
class Spares {
public:
    explicit Spares(SpareCounts counts) : counts_{counts} {}

    /// Wants spares from now until none has been asked for in a while.
    void expect();
    void stop_wanting() { wanted_until_.reset(); }
    void want_more();
    void clear() { *this = Spares{counts_}; }

    [[nodiscard]] std::size_t wanted() const { return wanted_until_ ? counts_.usual + extra_ : 0; }
    [[nodiscard]] std::size_t ready() const { return ready_.size(); }

    /// Returns null if none is free, and then does not try again until the next `expect`.
    std::unique_ptr<QuotaSlot> try_take_slot(const std::string& tenant_folder);

    /// `slot` is null if there is no quota.
    void add(std::unique_ptr<Cell> cell, std::unique_ptr<QuotaSlot> slot) {
        ready_.push_back({std::move(cell), std::move(slot), sys::Clock::now()});
    }
    /// The oldest, or null.
    std::unique_ptr<Cell> take();

    /// Drops those that are no longer wanted, have waited too long, or exceed `most`.
    void trim(std::size_t most);
    void watch(sys::PollSet& events);

    /// A spare's certificate authority was made with it, and must outlast its call.
    static constexpr auto longest_wait = std::chrono::minutes{10};

private:
    struct Spare {
        std::unique_ptr<Cell> cell;
        std::unique_ptr<QuotaSlot> slot;
        sys::Clock::time_point since;
    };

    SpareCounts counts_;
    std::deque<Spare> ready_;
    std::optional<sys::Clock::time_point> wanted_until_;
    std::size_t extra_ = 0;
    bool was_refused_a_slot_ = false;
};

}  // namespace agentbox::host
