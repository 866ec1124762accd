#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace agentbox::host {

/// How many spares of one kind a pool keeps while it has the budget, and no burst of calls has used them up.
std::size_t usual_spare_count();

/// Shares one number of spares among all the backends of a Sandbox, for one turn of its scheduler.
/// Every stock of spares is counted, and then the budget is divided.
class SpareBudget {
public:
    explicit SpareBudget(std::size_t total) : total_{total} {}

    /// The total for a Sandbox with this Options::spare_cells.
    static std::size_t total_for(std::optional<std::size_t> spare_cells);

    /// `held` includes spares that are being built.
    void count(std::size_t wanted, std::size_t held) { stocks_.push_back({wanted, held}); }
    void divide();

    /// The most that one stock may hold. It is never 0: where there are more stocks than spares, those that
    /// have one keep it, since otherwise each spare would be dropped before its turn came.
    [[nodiscard]] std::size_t share() const { return share_; }

    /// Whether one more may be built. If so, it is counted.
    [[nodiscard]] bool try_take();
    void give_back() { --taken_; }

private:
    struct Stock {
        std::size_t wanted;
        std::size_t held;
    };

    std::size_t total_;
    std::vector<Stock> stocks_;
    std::size_t share_ = std::max<std::size_t>(total_, 1);
    std::size_t taken_ = 0;
};

}  // namespace agentbox::host
