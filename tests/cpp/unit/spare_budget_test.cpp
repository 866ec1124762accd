#include "host/scheduler/spare_budget.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "catch.hpp"

namespace {

/// Lets each stock drop and build spares, as its pool would, and returns what they then hold.
std::vector<std::size_t> after_a_turn(std::size_t total, const std::vector<std::size_t>& wanted,
                                      std::vector<std::size_t> held) {
    agentbox::host::SpareBudget budget{total};
    for (std::size_t index = 0; index < wanted.size(); ++index) budget.count(wanted[index], held[index]);
    budget.divide();
    for (std::size_t index = 0; index < wanted.size(); ++index) {
        held[index] = std::min(held[index], budget.share());
        while (held[index] < std::min(wanted[index], budget.share()) && budget.try_take()) ++held[index];
    }
    return held;
}

}  // namespace

TEST_CASE("A burst's spares give way to those of other stocks") {
    CHECK(after_a_turn(20, {15, 3, 3}, {15, 0, 0}) == std::vector<std::size_t>{14, 3, 3});
    CHECK(after_a_turn(2, {3, 3, 3}, {0, 1, 1}) == std::vector<std::size_t>{0, 1, 1});
}

TEST_CASE("Spares stay within their budget, reach every stock that fits, and settle") {
    std::minstd_rand chance{1};  // NOLINT(cert-msc*)
    for (int trial = 0; trial < 300; ++trial) {
        const std::size_t total = chance() % 30;
        std::vector<std::size_t> wanted;
        std::vector<std::size_t> held;
        for (auto stocks = 1 + (chance() % 30); stocks > 0; --stocks) {
            wanted.push_back(1 + (chance() % 15));
            held.push_back(0);
            held = after_a_turn(total, wanted, held);
            REQUIRE(std::reduce(held.begin(), held.end()) <= total);
            REQUIRE(after_a_turn(total, wanted, held) == held);
            if (wanted.size() <= total) REQUIRE(std::ranges::count(held, 0) == 0);
        }
    }
}
