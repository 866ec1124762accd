#include "cell/init/foreground_job.hpp"

#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string_view>
#include <utility>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "cell/files/write_back.hpp"

namespace agentbox::cell {
namespace {

/// It goes to standard error, to which a program on a terminal cannot write. The command acts on it.
constexpr std::string_view suspension_note = "agentbox: the program is suspended\n";

constexpr auto time_after_hangup = std::chrono::seconds{2};

}  // namespace

void ForegroundJob::take_terminal(int terminal) {
    sys::check(::ioctl(terminal, TIOCSCTTY, 0), "take the terminal");
}

ForegroundJob::ForegroundJob(const CellContext& cell, pid_t worker, int terminal)
    : cell_{cell}, worker_{worker} {
    sys::check(::setpgid(worker, worker) == 0 ? ::tcsetpgrp(terminal, worker) : -1,
               "give the program its terminal");
}

/// The tracer reaps the stops of a traced program, and ends at once all but those of job control. So such a
/// program is stopped if it is in a stop that has been reaped already.
bool ForegroundJob::is_stopped() const {
    const auto stat =
        sys::try_read_file(sys::format("{}/stat", worker_), cell_.handles.proc.get()).value_or("");
    const bool is_held_by_tracer = stat.substr(stat.rfind(')') + 1).starts_with(" t");
    siginfo_t stop{};
    if (::waitid(P_PID, worker_, &stop, WSTOPPED | WNOHANG | WNOWAIT) != 0) return false;
    // Old releases of gVisor have a wrong code in place of CLD_STOPPED.
    return stop.si_pid == 0 ? is_held_by_tracer : stop.si_code != CLD_TRAPPED;
}

void ForegroundJob::check_for_stop() {
    const bool is_stopped_now = is_stopped();
    if (std::exchange(was_stopped_, is_stopped_now) || !is_stopped_now) return;
    if (cell_.write_back) files_settled_at_ = sys::Clock::now() + 2 * RoundSender::youngest_sent;
    if (!cell_.write_back) report_after_round_ = 0;
}

void ForegroundJob::watch(sys::PollSet& events, Streams& streams) {
    if (files_settled_at_ && sys::Clock::now() >= *files_settled_at_) {
        files_settled_at_.reset();
        report_after_round_ = cell_.write_back->request_live_round();
    }
    events.wake_at(files_settled_at_);
    if (hangup_ends_at_ > sys::Clock::now()) events.wake_at(hangup_ends_at_);
    if (!report_after_round_ || (cell_.write_back && !cell_.write_back->has_finished(*report_after_round_)))
        return;
    report_after_round_.reset();
    if (was_stopped_) streams.post_note(suspension_note);
}

void ForegroundJob::hang_up(const Streams& streams) {
    hangup_ends_at_ = sys::Clock::now() + time_after_hangup;
    const pid_t own = ::getpgid(worker_);
    const pid_t foreground = streams.foreground_group();
    for (const int signal : {SIGHUP, SIGCONT}) {
        if (foreground > 1 && foreground != own) cell_.signals->send(-foreground, signal);
        cell_.signals->send(own > 1 ? -own : worker_, signal);
    }
}

bool ForegroundJob::is_hanging_up() const {
    siginfo_t child{};
    return hangup_ends_at_ > sys::Clock::now() &&
           ::waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void ForegroundJob::resume() {
    was_stopped_ = false;
    const pid_t group = ::getpgid(worker_);
    cell_.signals->send(group > 1 ? -group : worker_, SIGCONT);
}

}  // namespace agentbox::cell
