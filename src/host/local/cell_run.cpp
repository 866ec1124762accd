#include "host/local/cell_run.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "host/local/verdict.hpp"
#include "host/scheduler/backend.hpp"
#include "host/session/session_state.hpp"
#include "model/job/grading.hpp"

namespace agentbox::host {
namespace {

using protocol::ProtocolError;
using sys::Clock;

constexpr auto stop_grace = std::chrono::seconds{1};
constexpr auto step_stop_grace = std::chrono::seconds{5};  // An interpreter is given time to come back.
constexpr auto shortest_cpu_check = std::chrono::milliseconds{5};
constexpr std::size_t most_unsent = 4 * protocol::chunk_size;
constexpr std::size_t most_output_after_stop = mebibytes(8).bytes;  // More than its pipes can hold.
constexpr std::size_t longest_failure = 1000;

/// Far more than moving files takes, so that only a cell that has stalled runs out of it.
Clock::time_point transfer_deadline(std::uint64_t bytes) {
    return Clock::now() + std::chrono::minutes{1} + std::chrono::seconds{bytes / mebibytes(4).bytes};
}

}  // namespace

Run::Run(std::unique_ptr<Cell> cell, const Task& task, const Step& step, const Files& built,
         CallChannel& exchange, ViolationCollector& witness)
    : cell_{std::move(cell)},
      task_{task},
      step_{step},
      exchange_{exchange},
      witness_{witness},
      inbox_{step.start.most_file_bytes} {
    result_.enforced = cell_->enforced;
    if (cell_->counters->has_tenant()) counts_before_ = cell_->counters->limit_counts();
    if (!task.source_file.empty())
        uploads_.push_back({sys::join(layout::workspace, task.source_file), task.source});
    for (const auto& [name, bytes] : task.files)
        uploads_.push_back({sys::join(layout::workspace, name), bytes});
    for (const auto& [name, bytes] : built)
        uploads_.push_back({sys::join(task.build, name), bytes, {.mode = 0755}});
    for (const auto& [path, entry] : task.nodes) uploads_.push_back({path, entry.bytes, entry.node});
    if (step.start.action == protocol::Action::python) {
        report_.emplace(
            result_, task.limits.output.value_or(bounds::displays).bytes, [this](std::string call) {
                if (stop_reason_) return;
                if (redactor_) call = redactor_->masked(call, false);
                exchange_.deliver(CallChannel::Chunk{CallChannel::Chunk::tool_call, std::move(call)});
            });
    } else if (task.is_step()) {
        result_.enforced.warm = false;
    }
    deadline_ = transfer_deadline(step.start.most_file_bytes);
    if (task.egress) provision(*task.egress);
}

Run::~Run() {
    if (gate() != nullptr) gate()->leave(*this);
}

void Run::advance() {
    try {
        if (!is_over() && exchange_.cancelled()) stop(Outcome::cancelled);
        if (!is_over()) check_clocks(Clock::now());
        if (phase_ == Phase::sending) send_files();
        if (phase_ == Phase::running) send_input();
        if (phase_ == Phase::running && !step_.compiles) send_controls();
        if (phase_ == Phase::collecting) exchange_.take_controls();  // Nothing is left to read them.
        if (!is_over()) cell_->channel.flush();
    } catch (const std::runtime_error& error) {
        end_with(std::make_exception_ptr(HostError{error.what()}));
    }
    if (next_release().value_or(Clock::time_point::max()) <= Clock::now()) release_output();
    if (is_over() && gate() != nullptr) settle_gate();
}

void Run::watch(sys::PollSet& events) {
    if (gate() != nullptr && !task_.is_step()) gate()->watch(events);
    if (is_over()) return events.wake_at(ticket_ ? deadline_ : Clock::now());
    events.wake_at(next_release());
    auto& channel = cell_->channel;
    const bool listens = phase_ != Phase::running || stop_reason_ || exchange_.has_room_for_output();
    const int wanted =
        (listens ? POLLIN : 0) | (channel.unsent() > 0 || phase_ == Phase::sending ? POLLOUT : 0);
    if (wanted != 0)
        events.watch(channel.fd(), wanted, [this, listens] {
            if (listens) hear();
        });
    events.wake_at(deadline_);
    events.wake_at(next_cpu_check_);
}

void Run::send_files() {
    auto& channel = cell_->channel;
    while (!uploads_.empty() && channel.unsent() < most_unsent) {
        Upload& file = uploads_.front();
        if (!std::exchange(file.begun, true)) channel.post(protocol::PutFile{file.path, file.node});
        const auto chunk = file.bytes.substr(0, protocol::chunk_size);
        if (!chunk.empty()) channel.post(protocol::FileData{chunk});
        file.bytes.remove_prefix(chunk.size());
        if (file.bytes.empty()) uploads_.pop_front();
    }
    if (!uploads_.empty()) return;

    channel.post(step_.start);
    if (report_) channel.post(protocol::Reply{task_.request});
    phase_ = Phase::running;
    began_ = Clock::now();
    deadline_ = step_.timeout ? std::optional{began_ + *step_.timeout} : std::nullopt;
    if (task_.limits.cpu_time && cpu_time()) next_cpu_check_ = began_ + shortest_cpu_check;
}

void Run::send_input() {
    while (!input_ended_ && !stop_reason_) {
        const auto piece = step_.compiles
                               ? CallChannel::InputPiece{.bytes = {}, .is_last = true}
                               : exchange_.take_input(std::min(input_credit_, protocol::chunk_size));
        if (!piece.bytes.empty()) cell_->channel.post(protocol::Input{piece.bytes});
        if (piece.is_last) cell_->channel.post(protocol::InputEnd{});
        input_credit_ -= piece.bytes.size();
        input_ended_ = piece.is_last;
        if (piece.bytes.empty()) return;
    }
}

void Run::send_controls() {
    const auto [replies, messages] = exchange_.take_controls();
    if (!replies.empty() && cell_->channel.unsent() > CallChannel::most_unread_replies)
        throw HostError{"a cell was killed for calling tools without reading their results"};
    if (!replies.empty()) cell_->channel.post(protocol::Reply{replies});
    for (const auto& message : messages) cell_->channel.post(message);
}

void Run::abandon() {
    if (!stop_reason_) stop_reason_ = Outcome::cancelled;
    phase_ = Phase::ended;
}

void Run::check_clocks(Clock::time_point now) {
    if (deadline_ && now >= *deadline_) {
        if (phase_ == Phase::sending) throw HostError{"a cell stopped taking its files"};
        if (phase_ == Phase::running && !stop_reason_) return stop(Outcome::timeout);
        if (phase_ == Phase::collecting && exchange_.cancelled()) {
            exit_.reset();
            abandon();
        }
        phase_ = Phase::ended;  // Init is not answering. The spawner will kill it.
    } else if (next_cpu_check_ && now >= *next_cpu_check_) {
        const auto left =
            task_.limits.cpu_time.value_or(Duration::max()) - cpu_time().value_or(Duration::zero());
        if (left <= Duration::zero()) return stop(Outcome::cpu_limit);
        static const long cores = std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L);
        next_cpu_check_ = now + std::max<Duration>(left / cores, shortest_cpu_check);
    }
}

void Run::stop(Outcome reason) {
    if (phase_ == Phase::collecting &&
        reason == Outcome::cancelled)  // Init may only claim that it has ended.
        deadline_ = std::min(deadline_.value_or(Clock::time_point::max()), Clock::now() + step_stop_grace);
    if (stop_reason_ || phase_ >= Phase::collecting) return;
    stop_reason_ = reason;
    next_cpu_check_.reset();
    deadline_ = Clock::now() + (task_.is_step() ? step_stop_grace : stop_grace);
    if (phase_ == Phase::running && task_.is_session() && reason == Outcome::cancelled) {
        cell_->channel.post(protocol::InputEnd{});  // After a Stop it would send files that nobody wants.
    } else if (phase_ == Phase::running) {
        cell_->channel.post(protocol::Stop{});
    } else {
        was_refused_ = true;  // Nothing has started.
        phase_ = Phase::ended;
    }
}

void Run::hear() {
    const protocol::Overloaded dispatch{
        [this](const protocol::Ready&) { expect(Phase::ended); },
        [this](const protocol::Report& report) {
            expect(report_ ? Phase::running : Phase::ended);
            if (report_) report_->read(report.bytes);
        },
        [this](const protocol::Failure& failure) {
            was_refused_ = true;
            end_with(protocol::to_exception(
                {failure.cause, sys::escape_controls(failure.message.substr(0, longest_failure))}));
        },
        [this](const protocol::Output& output) { accept(output); },
        [this](const protocol::InputTaken& taken) {
            expect(Phase::running);
            input_credit_ = std::min(input_credit_ + taken.bytes, protocol::input_window);
        },
        [this](const protocol::Attempt& attempt) { accept(attempt); },
        [this](const protocol::Exit& exit) { accept(exit); },
        [this](const auto& part) {
            expect(Phase::collecting);
            if (redactor_ && !step_.compiles && !task_.stays_inside) {
                redactor_->pass_file(part, inbox_);
            } else {
                inbox_.accept(part);
            }
            collected_ = std::is_same_v<decltype(part), const protocol::Done&>;
            if (collected_) phase_ = Phase::ended;
        },
    };
    try {
        const bool open = cell_->channel.fill();
        while (const auto message = is_over() ? std::nullopt : cell_->channel.next())
            std::visit(dispatch, *message);
        if (!open) phase_ = Phase::ended;
    } catch (const ProtocolError& error) {
        end_with(std::make_exception_ptr(
            HostError{sys::format("a cell was killed for sending {}", error.what())}));
    } catch (const std::exception& error) {
        end_with(std::make_exception_ptr(HostError{error.what()}));
    }
}

void Run::expect(Phase phase) const {
    if (phase_ != phase) throw ProtocolError{"a message out of turn"};
}

void Run::accept(const protocol::Output& output) {
    expect(Phase::running);
    if (stop_reason_ && !task_.is_step()) bytes_since_stop_ += output.bytes.size() + 1;
    if (bytes_since_stop_ > most_output_after_stop) throw ProtocolError{"output after it was stopped"};
    if (!redactor_) return keep(output);
    keep({output.is_stderr, redactor_->pass_output(output.is_stderr, output.bytes, false)});
}

void Run::keep(const protocol::Output& output) {
    if (output.bytes.empty()) return;
    // A step that is being stopped is heard whether or not its caller keeps up, and may go on for a while.
    if (is_streamed(output.is_stderr) &&
        (!stop_reason_ || !task_.is_step() || exchange_.has_room_for_output()))
        exchange_.deliver(CallChannel::Chunk{
            output.is_stderr ? CallChannel::Chunk::err : CallChannel::Chunk::out, std::string{output.bytes}});
    std::string& kept = output.is_stderr ? result_.err : result_.out;
    const auto room = task_.limits.output ? task_.limits.output->bytes - kept.size() : protocol::unlimited;
    kept += output.bytes.substr(0, room);
    if (output.bytes.size() <= room) return;
    protocol::add_to_tail(output.is_stderr ? result_.err_tail : result_.out_tail, output.bytes.substr(room));
    if (!is_streamed(output.is_stderr)) see_refusal(violations::limit_hit(violations::Rule::output));
    result_.truncated = true;
}

void Run::accept(protocol::Attempt attempt) {
    expect(Phase::running);
    if (gate() != nullptr) attempt = gate()->with_name(std::move(attempt));
    if (redactor_) attempt.target = redactor_->masked(attempt.target);
    see_refusal(attempt);
}

bool Run::is_stopped_by(const protocol::Attempt& attempt) const {
    return task_.stop_on && violations::severity_of(attempt.rule) >= *task_.stop_on;
}

void Run::see_refusal(const protocol::Attempt& attempt) {
    witness_.see(attempt);
    if (!is_stopped_by(attempt)) return;
    if (phase_ < Phase::collecting) return stop(Outcome::stopped);
    if (!stop_reason_) stop_reason_ = Outcome::stopped;  // Its gate's report came after its exit.
}

void Run::accept(const protocol::Exit& exit) {
    expect(Phase::running);
    exit_ = exit;
    if (task_.is_session()) {
        if (exit.ending != protocol::Exit::Ending::exited) task_.occupancy->expect_files();
        if (exit.ending == protocol::Exit::Ending::exited && stop_reason_ == Outcome::cancelled)
            exit_->ending = protocol::Exit::Ending::stopped;
    }
    phase_ = Phase::collecting;
    next_cpu_check_.reset();
    deadline_ = transfer_deadline(step_.start.most_file_bytes);
}

void Run::end_with(const std::exception_ptr& error) {
    error_ = error;
    phase_ = Phase::ended;
}

bool Run::is_streamed(bool is_stderr) const {
    return !step_.compiles && task_.streamed.at(is_stderr ? 1 : 0);
}

std::optional<Duration> Run::cpu_time() const {
    const auto total = cell_->counters->cpu_time();
    return total ? std::optional{*total - cell_->cpu_before} : std::nullopt;
}

void Run::fill_in_usage() {
    const Duration elapsed = Clock::now() - began_;
    const protocol::Exit reported = exit_.value_or(protocol::Exit{.wall_nanoseconds = protocol::unlimited});
    const auto seconds = [](std::uint64_t nanoseconds) {
        return static_cast<double>(nanoseconds) / std::nano::den;
    };
    const auto measured = cpu_time();
    result_.usage = {seconds(std::min<std::uint64_t>(reported.wall_nanoseconds, elapsed.count())),
                     seconds(measured ? measured->count() : reported.cpu_nanoseconds), reported.peak_memory};
}

void Run::settle_with_session() {
    if (!exit_ && !was_refused_ && stop_reason_) task_.occupancy->evict();
    if (!collected_ && !task_.occupancy->why_closed().empty()) {
        exit_.reset();  // Its program may have ended, but its files have not all come.
        if (!stop_reason_) stop_reason_ = task_.occupancy->outcome();
    }
    if (exit_ && exit_->ending == protocol::Exit::Ending::stopped && !stop_reason_)
        stop_reason_ = task_.occupancy->outcome();
    result_.state_lost = report_ && (exit_ ? exit_->state_lost : !was_refused_);
}

void Run::report_limits(bool lost_a_process) {
    using cgroups::Holder;
    using violations::Rule;
    const cgroups::Counters& counters = *cell_->counters;
    const bool lost_a_fork =
        counters.refused_forks() > cell_->refused_forks_before ||
        (counters.has_tenant() && counters.limit_counts().tenant_processes > counts_before_.tenant_processes);
    // A session's steps have each been told of theirs.
    for (auto limit : limits_hit(result_, exit_, lost_a_process && !task_.is_session(),
                                 lost_a_fork && !task_.is_session())) {
        if (limit == Rule::timeout && task_.is_session())
            limit = task_.occupancy->went_idle() ? Rule::session_idle : Rule::session_lifetime;
        if (limit == Rule::processes && lost_a_fork && counters.short_of_processes() == Holder::tenant)
            limit = Rule::tenant_processes;
        if (limit == Rule::memory && lost_a_process) {
            const Holder holder = counters.short_of_memory(counts_before_);
            if (holder != Holder::cell)
                limit = holder == Holder::tenant ? Rule::tenant_memory : Rule::host_memory;
        }
        witness_.see(violations::limit_hit(task_.realm ? as_set_by(task_.realm->policy, limit) : limit));
    }
}

Result Run::conclude() {
    release_output();
    if (task_.is_step()) settle_with_session();
    const bool succeeded = exit_ && exit_->ending == protocol::Exit::Ending::exited && exit_->value == 0;
    const bool survived = succeeded && collected_;
    const auto peak_memory = cell_->counters->peak_memory();
    const bool came_near = !peak_memory || cell_->counters->has_tenant() ||
                           *peak_memory > task_.limits.memory.value_or(ByteSize{}).bytes / 2;
    const bool lost_a_process =
        (!survived || came_near) && cell_->counters->memory_kills() > cell_->memory_kills_before;
    const bool out_of_memory = lost_a_process && !survived;
    if (task_.is_step() && out_of_memory && !exit_ && !was_refused_) task_.occupancy->close_for_memory();
    if (error_ && !out_of_memory) std::rethrow_exception(error_);
    const auto note = give_verdict({exit_, stop_reason_, out_of_memory, collected_}, step_.start, result_);
    report_limits(lost_a_process);
    result_.err += note;
    if (is_streamed(true) && !note.empty())
        exchange_.deliver(CallChannel::Chunk{CallChannel::Chunk::err, note});

    fill_in_usage();
    if (peak_memory) result_.usage.peak_memory_bytes = *peak_memory;
    if (task_.expected && !step_.compiles)
        result_.passed = jobs::passes(result_, *task_.expected, task_.compare);
    if (!collected_) inbox_.cut_short();
    static const Files none;
    if (task_.tree && !step_.compiles) *task_.tree = inbox_.tree();
    if (task_.tree && redactor_ && !task_.stays_inside) redactor_->withhold_masked(*task_.tree);
    if (task_.is_step() && task_.tree) return std::move(result_);
    inbox_.report(step_.compiles ? none : task_.files, result_);
    if (redactor_ && !step_.compiles) redactor_->finish(result_, task_.files);
    return std::move(result_);
}

}  // namespace agentbox::host
