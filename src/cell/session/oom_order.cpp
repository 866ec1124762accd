#include "cell/session/oom_order.hpp"

#include <fcntl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"
#include "cell/init/program.hpp"

namespace agentbox::cell::session {
namespace {

constexpr std::chrono::nanoseconds time_between_looks = std::chrono::milliseconds{10};

/// The kernel adds a thousandth of the limit to a process's size for each point. So another process is chosen
/// unless the interpreter is larger by four fifths of the limit, and init only if it is larger by one fifth.
constexpr int points_above_init = 200;

/// Whether killing the other processes would free too little to save an interpreter that is growing.
bool are_negligible(const CellContext& cell, std::uint64_t bytes_of_others) {
    return bytes_of_others < cell.plan.limits.memory.value_or(0) / 32;
}

/// Killing a process frees nothing that it shares with others, and those may be replaced as fast as they die.
bool have_kills_failed(const CellContext& cell) {
    constexpr std::uint64_t most_tries = 8;
    const bool is_far_over = cell.watchdog->excess_memory() > cell.plan.limits.memory.value_or(0) / 2;
    return cell.watchdog->samples_over_memory() > (is_far_over ? 1 : most_tries);
}

std::uint64_t anonymous_bytes(int proc, pid_t process) {
    const auto statm = sys::try_read_file(sys::format("{}/statm", process), proc).value_or("");
    const auto pages = sys::split(statm, " ");  // All, those in memory, and those of files among them.
    if (pages.size() < 3) return 0;
    const auto resident = sys::leading_number(pages[1]).value_or(0);
    return (resident - std::min(resident, sys::leading_number(pages[2]).value_or(0))) *
           ::sysconf(_SC_PAGESIZE);
}

}  // namespace

void OomScores::watch(sys::PollSet& events, bool is_python_running,
                      const std::function<std::set<pid_t>()>& copies) {
    if (!cell_.handles.writable_proc || cell_.interpreter == 0) return;
    if (!timer_) timer_ = sys::Fd{::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    if (!timer_) return;  // The session works without these scores.
    if (phase_ == Phase::due) {
        phase_ = Phase::idle;
        const bool has_grown = assign_scores(copies());
        if (!has_grown && !is_python_running) return;
    }
    if (phase_ == Phase::idle) {
        const itimerspec once{.it_value = {.tv_nsec = time_between_looks.count()}};
        sys::check(::timerfd_settime(timer_.get(), 0, &once, nullptr), "set a timer");
        phase_ = Phase::waiting;
    }
    events.watch(timer_.get(), POLLIN, [this] { phase_ = Phase::due; });
}

bool OomScores::assign_scores(std::set<pid_t> holders) {
    const int proc = cell_.handles.proc.get();
    holders.insert(cell_.interpreter);
    std::map<pid_t, int> scores;
    std::uint64_t bytes_of_others = 0;
    for (const auto& name : processes_of_cell(cell_.plan, proc)) {
        const pid_t process = std::stoi(name);
        if (process == ::getpid()) continue;
        scores[process] = highest_oom_score;
        if (!holders.contains(process)) bytes_of_others += anonymous_bytes(proc, process);
    }
    const auto bytes_before = std::exchange(interpreter_bytes_, anonymous_bytes(proc, cell_.interpreter));
    const bool has_grown = interpreter_bytes_ > bytes_before;
    // Even a small process can fill the memory, with files or pipes.
    const bool spares_holders = bytes_of_others > 0 && !(has_grown && are_negligible(cell_, bytes_of_others));
    for (auto& [process, score] : scores) {
        if (spares_holders && holders.contains(process)) score = lowered_score();
        // A process that has just ended, or that hides from init, keeps its score until the next look.
        if (scores_[process] != score &&
            !sys::try_write_setting(cell_.handles.writable_proc.get(),
                                    sys::format("{}/oom_score_adj", process), std::to_string(score)))
            score = scores_[process];
    }
    scores_ = std::move(scores);
    return has_grown;
}

/// Init has the host's score. A negative one is taken for 0.
int OomScores::lowered_score() const {
    std::array<char, 8> text{};
    if (::pread(cell_.handles.oom_score.get(), text.data(), text.size() - 1, 0) <= 0)
        return highest_oom_score;
    const auto of_init = static_cast<int>(sys::leading_number(text.data()).value_or(0));
    return std::min(of_init + points_above_init, highest_oom_score);
}

bool try_killing_to_fit(const CellContext& cell, std::set<pid_t> copies) {
    if (have_kills_failed(cell)) return false;
    std::set<pid_t> holders = std::move(copies);
    holders.insert(cell.interpreter);
    const std::uint64_t excess = cell.watchdog->excess_memory();
    std::multimap<std::uint64_t, pid_t, std::greater<>> by_size;
    std::uint64_t bytes_of_all = 0;
    std::uint64_t bytes_of_others = 0;
    for (const auto& [process, bytes] : cell.memory->by_process()) {
        by_size.emplace(bytes, process);
        bytes_of_all += bytes;
        if (!holders.contains(process)) bytes_of_others += bytes;
    }
    if (bytes_of_all < excess) return false;
    const bool spares_holders = bytes_of_others >= excess && !are_negligible(cell, bytes_of_others);
    std::uint64_t freed = 0;
    for (const auto& [bytes, process] : by_size) {
        if (freed >= excess) break;
        if (spares_holders && holders.contains(process)) continue;
        if (::kill(process, SIGKILL) != 0 && errno != ESRCH) return false;
        freed += bytes;
    }
    return true;
}

}  // namespace agentbox::cell::session
