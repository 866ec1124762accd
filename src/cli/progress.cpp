#include "cli/progress.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

constexpr auto redraw_interval = std::chrono::milliseconds{100};
constexpr std::string_view erase_line = "\r\x1B[K";

/// The progress line must not wrap, or it could not be erased.
std::size_t usable_columns() {
    winsize size{};
    return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

std::string describe(const Tally& tally) {
    return fmt::format("{} job{}, {} failed, {} not run", tally.jobs, tally.jobs == 1 ? "" : "s",
                       tally.failed, tally.not_run);
}

Progress::Progress(const Tally& tally, std::optional<std::uint64_t> total_bytes)
    : tally_{tally},
      at_start_{tally},
      total_bytes_{total_bytes},
      is_on_terminal_{::isatty(STDERR_FILENO) == 1} {}

void Progress::show() {
    const auto now = Clock::now();
    if (!is_on_terminal_ || (drawn_ && now - *drawn_ < redraw_interval)) return;
    drawn_ = now;
    const double seconds = std::chrono::duration<double>{now - began_}.count();
    auto text = describe(tally_);
    if (tally_.jobs > at_start_.jobs)
        text += fmt::format("; {:.1f} a second", static_cast<double>(tally_.jobs - at_start_.jobs) / seconds);
    if (const auto total = std::max(total_bytes_.value_or(0), tally_.bytes);
        total_bytes_ && tally_.bytes > at_start_.bytes) {
        const auto left = static_cast<long>(seconds * static_cast<double>(total - tally_.bytes) /
                                            static_cast<double>(tally_.bytes - at_start_.bytes));
        text += fmt::format("; {}%, {}:{:02} left", 100 * tally_.bytes / total, left / 60, left % 60);
    }
    write_to(STDERR_FILENO, fmt::format("{}{}", erase_line, text.substr(0, usable_columns())));
}

void Progress::clear() {
    if (std::exchange(drawn_, std::nullopt)) write_to(STDERR_FILENO, erase_line);
}

}  // namespace agentbox::cli
