#include "host/scheduler/spare_budget.hpp"

#include <algorithm>

#include "base/sys/process.hpp"

namespace agentbox::host {

std::size_t usual_spare_count() {
    return std::min<std::size_t>(sys::usable_cores() + 1, 8);
}

std::size_t SpareBudget::total_for(std::optional<std::size_t> spare_cells) {
    constexpr std::size_t least = 20;  // One for each backend that may be idle, and a few more.
    return spare_cells ? 2 * *spare_cells : std::max({least, 5 * usual_spare_count(), sys::usable_cores()});
}

void SpareBudget::divide() {
    std::ranges::sort(stocks_, {}, &Stock::wanted);
    std::size_t left = total_;
    for (std::size_t index = 0; index < stocks_.size(); ++index) {
        const std::size_t even_share = left / (stocks_.size() - index);
        if (stocks_[index].wanted > even_share) {
            share_ = std::max<std::size_t>(even_share, 1);
            break;
        }
        left -= stocks_[index].wanted;
    }
    for (const auto& stock : stocks_) taken_ += std::min(stock.held, share_);
}

bool SpareBudget::try_take() {
    if (taken_ >= total_) return false;
    ++taken_;
    return true;
}

}  // namespace agentbox::host
