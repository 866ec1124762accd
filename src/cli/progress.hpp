#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/ledger.hpp"

namespace agentbox::cli {

/// Such as "12 jobs, 2 failed, 1 not run".
std::string describe(const Tally& tally);

/// One line on standard error that is redrawn, if that is a terminal.
class Progress {
public:
    Progress(const Tally& tally, std::optional<std::uint64_t> total_bytes);

    [[nodiscard]] bool is_on_terminal() const { return is_on_terminal_; }

    void show();

    /// Erases the line. Call it before printing anything else.
    void clear();

private:
    using Clock = std::chrono::steady_clock;

    const Tally& tally_;
    Tally at_start_;
    std::optional<std::uint64_t> total_bytes_;
    bool is_on_terminal_;
    Clock::time_point began_ = Clock::now();
    std::optional<Clock::time_point> drawn_;
};

}  // namespace agentbox::cli
