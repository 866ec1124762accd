#include "host/local/cell_run.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/unsafe_files.hpp"
#include "host/local/folder_writer.hpp"

namespace agentbox::host {
namespace {

using protocol::ProtocolError;
using sys::Clock;

constexpr auto stop_grace = std::chrono::seconds{1};
constexpr auto step_stop_grace = std::chrono::seconds{5};  // Gives an interpreter time to survive the stop.
constexpr auto shortest_cpu_check = std::chrono::milliseconds{5};
constexpr auto time_to_flush = std::chrono::seconds{10};
constexpr std::size_t most_unsent = 4 * protocol::chunk_size;
constexpr std::size_t most_output_after_stop = mebibytes(8).bytes;  // More than a cell's pipes can hold.
constexpr std::size_t longest_failure = 1000;

/// Allows far longer than a transfer takes, so that only a stalled cell misses the deadline.
Clock::time_point transfer_deadline(std::uint64_t bytes) {
    return Clock::now() + std::chrono::minutes{1} + std::chrono::seconds{bytes / mebibytes(4).bytes};
}

}  // namespace

CellRun::CellRun(std::unique_ptr<Cell> cell, const Stage& stage, const jobs::CheckedJob& job,
                 std::deque<Upload> uploads, std::unique_ptr<OutputRedactor> redactor, CallChannel& caller,
                 ViolationCollector& violations)
    : cell_{std::move(cell)},
      stage_{stage},
      job_{job},
      uploads_{std::move(uploads)},
      redactor_{std::move(redactor)},
      caller_{caller},
      violations_{violations},
      deadline_{transfer_deadline(stage.start.most_file_bytes)},
      result_{.enforced = cell_->enforced},
      inbox_{stage.start.most_file_bytes, stage.start.collect_mode} {
    if (cell_->counters->has_tenant()) cell_->limit_counts_before = cell_->counters->limit_counts();
    if (stage.start.action == protocol::Action::python) {
        report_.emplace(result_, job.limits, [this](std::string call) {
            if (evidence_.stop_reason) return;
            if (redactor_) call = redactor_->masked(call, false);
            caller_.deliver(OutputChunk{OutputChunk::tool_call, std::move(call)});
        });
    }
    // A file operation makes no network requests, so it does not join the proxy and get others' reports.
    if (proxy() != nullptr && stage.start.action <= protocol::Action::python) proxy()->join(*this);
}

CellRun::~CellRun() {
    if (proxy() != nullptr) proxy()->leave(*this);
}

void CellRun::advance() {
    try {
        if (!is_init_done() && caller_.cancelled()) stop(Outcome::cancelled);
        if (!is_init_done()) check_clocks(Clock::now());
        if (phase_ == Phase::sending) send_files();
        if (phase_ == Phase::running) send_input();
        if (phase_ == Phase::running && !stage_.is_compiler) send_controls();
        if (phase_ == Phase::collecting) caller_.take_controls();  // Discard them: the program has ended.
        if (!is_init_done()) cell_->channel.flush();
    } catch (const std::runtime_error& error) {
        end_with(std::make_exception_ptr(HostError{error.what()}));
    }
    if (is_init_done() && proxy() != nullptr) flush_proxy();
    // Release the last output before the evidence is read, since it may hit the output limit and stop the
    // run.
    if (has_ended() || next_release().value_or(Clock::time_point::max()) <= Clock::now())
        release_held_output();
}

void CellRun::watch(sys::PollSet& events) {
    if (proxy() != nullptr && !cell_->is_for_step()) proxy()->watch(events);
    if (is_init_done()) return events.wake_at(flush_number_ ? deadline_ : Clock::now());
    events.wake_at(next_release());
    auto& channel = cell_->channel;
    const bool is_receiving =
        phase_ != Phase::running || evidence_.stop_reason || caller_.has_room_for_output();
    const int wanted =
        (is_receiving ? POLLIN : 0) | (channel.unsent() > 0 || phase_ == Phase::sending ? POLLOUT : 0);
    if (wanted != 0)
        events.watch(channel.fd(), wanted, [this, is_receiving] {
            if (is_receiving) receive();
        });
    events.wake_at(deadline_);
    events.wake_at(next_cpu_check_);
}

void CellRun::send_files() {
    auto& channel = cell_->channel;
    while (!uploads_.empty() && channel.unsent() < most_unsent) {
        Upload& file = uploads_.front();
        if (!std::exchange(file.has_begun, true)) channel.post(protocol::PutFile{file.path, file.node});
        const auto chunk = file.bytes.substr(0, protocol::chunk_size);
        if (!chunk.empty()) channel.post(protocol::FileData{chunk});
        file.bytes.remove_prefix(chunk.size());
        if (file.bytes.empty()) uploads_.pop_front();
    }
    if (!uploads_.empty()) return;

    channel.post(stage_.start);
    if (report_) channel.post(protocol::Reply{stage_.interpreter_request});
    phase_ = Phase::running;
    began_ = Clock::now();
    deadline_ = stage_.timeout ? std::optional{began_ + *stage_.timeout} : std::nullopt;
    if (job_.limits.cpu_time && cell_->cpu_time()) next_cpu_check_ = began_ + shortest_cpu_check;
}

void CellRun::send_input() {
    while (!input_ended_ && !evidence_.stop_reason) {
        const auto piece = stage_.is_compiler
                               ? CallChannel::InputPiece{.bytes = {}, .is_last = true}
                               : caller_.take_input(std::min(input_credit_, protocol::chunk_size));
        if (!piece.bytes.empty()) cell_->channel.post(protocol::Input{piece.bytes});
        if (piece.is_last) cell_->channel.post(protocol::InputEnd{});
        input_credit_ -= piece.bytes.size();
        input_ended_ = piece.is_last;
        if (piece.bytes.empty()) return;
    }
}

void CellRun::send_controls() {
    const auto [replies, messages] = caller_.take_controls();
    if (!replies.empty() && cell_->channel.unsent() > CallChannel::most_unread_replies)
        throw HostError{"a cell was killed for calling tools without reading their results"};
    if (!replies.empty()) cell_->channel.post(protocol::Reply{replies});
    for (const auto& message : messages) cell_->channel.post(message);
}

void CellRun::abandon() {
    if (!evidence_.stop_reason) evidence_.stop_reason = Outcome::cancelled;
    phase_ = Phase::ended;
}

void CellRun::check_clocks(Clock::time_point now) {
    if (deadline_ && now >= *deadline_) {
        if (phase_ == Phase::sending) throw HostError{"a cell stopped taking its files"};
        if (phase_ == Phase::running && !evidence_.stop_reason) return stop(Outcome::timeout);
        if (phase_ == Phase::collecting && caller_.cancelled()) {
            evidence_.exit.reset();
            abandon();
        }
        phase_ = Phase::ended;  // Init is not answering. The spawner will kill it.
    } else if (next_cpu_check_ && now >= *next_cpu_check_) {
        const auto left =
            job_.limits.cpu_time.value_or(Duration::max()) - cell_->cpu_time().value_or(Duration::zero());
        if (left <= Duration::zero()) return stop(Outcome::cpu_limit);
        static const long cores = std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L);
        next_cpu_check_ = now + std::max<Duration>(left / cores, shortest_cpu_check);
    }
}

void CellRun::stop(Outcome reason) {
    // A hostile init may falsely report that the program ended, so cancelling still sets a deadline.
    if (phase_ == Phase::collecting && reason == Outcome::cancelled)
        deadline_ = std::min(deadline_.value_or(Clock::time_point::max()), Clock::now() + step_stop_grace);
    if (evidence_.stop_reason || phase_ >= Phase::collecting) return;
    evidence_.stop_reason = reason;
    next_cpu_check_.reset();
    deadline_ = Clock::now() + (cell_->is_for_step() ? step_stop_grace : stop_grace);
    if (phase_ == Phase::running && stage_.start.action == protocol::Action::session &&
        reason == Outcome::cancelled) {
        cell_->channel.post(protocol::InputEnd{});  // After a Stop, init would send files that nobody wants.
    } else if (phase_ == Phase::running) {
        cell_->channel.post(protocol::Stop{});
    } else {
        evidence_.never_started = true;
        phase_ = Phase::ended;
    }
}

void CellRun::receive() {
    const protocol::Overloaded dispatch{
        [](const protocol::Ready&) { throw ProtocolError{"a message out of turn"}; },
        [this](const protocol::Report& report) {
            expect(Phase::running);
            if (!report_) throw ProtocolError{"a message out of turn"};
            if (const auto answer = report_->read(report.bytes, stdout_bytes_); !answer.empty())
                cell_->channel.post(protocol::Reply{answer});
        },
        [this](const protocol::Failure& failure) {
            evidence_.never_started = true;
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
            if (masks_files()) {
                redactor_->pass_file(part, inbox_);
            } else {
                inbox_.accept(part);
            }
            evidence_.has_all_files = std::is_same_v<decltype(part), const protocol::Done&>;
            if (evidence_.has_all_files) phase_ = Phase::ended;
        },
    };
    try {
        const bool open = cell_->channel.fill();
        while (const auto message = is_init_done() ? std::nullopt : cell_->channel.next())
            std::visit(dispatch, *message);
        if (!open) phase_ = Phase::ended;
    } catch (const ProtocolError& error) {
        end_with(std::make_exception_ptr(
            HostError{sys::format("a cell was killed for sending {}", error.what())}));
    } catch (const std::exception& error) {
        end_with(std::make_exception_ptr(HostError{error.what()}));
    }
}

void CellRun::expect(Phase phase) const {
    if (phase_ != phase) throw ProtocolError{"a message out of turn"};
}

void CellRun::accept(const protocol::Output& output) {
    expect(Phase::running);
    // An empty message counts as one byte, so that a flood of those ends too.
    if (evidence_.stop_reason && !cell_->is_for_step()) bytes_since_stop_ += output.bytes.size() + 1;
    if (bytes_since_stop_ > most_output_after_stop) throw ProtocolError{"output after it was stopped"};
    if (!output.is_stderr) stdout_bytes_ += output.bytes.size();
    if (!redactor_) return keep(output);
    keep({output.is_stderr, redactor_->pass_output(output.is_stderr, output.bytes, false)});
}

void CellRun::keep(const protocol::Output& output) {
    if (output.bytes.empty()) return;
    // A step that is being stopped is read even if its caller lags, so output that does not fit is dropped.
    if (is_streamed(output.is_stderr) &&
        (!evidence_.stop_reason || !cell_->is_for_step() || caller_.has_room_for_output()))
        caller_.deliver(
            OutputChunk{output.is_stderr ? OutputChunk::err : OutputChunk::out, std::string{output.bytes}});
    std::string& kept = output.is_stderr ? result_.err : result_.out;
    const auto room = job_.limits.output ? job_.limits.output->bytes - kept.size() : protocol::unlimited;
    kept += output.bytes.substr(0, room);
    if (output.bytes.size() <= room) return;
    protocol::add_to_tail(output.is_stderr ? result_.err_tail : result_.out_tail, output.bytes.substr(room));
    if (!is_streamed(output.is_stderr)) report_refusal(violations::limit_hit(violations::Rule::output));
    result_.truncated = true;
}

void CellRun::accept(protocol::Attempt attempt) {
    expect(Phase::running);
    if (proxy() != nullptr) attempt = proxy()->with_name(std::move(attempt));
    if (redactor_) attempt.target = redactor_->masked(attempt.target);
    report_refusal(attempt);
}

bool CellRun::is_stopped_by(const protocol::Attempt& attempt) const {
    return job_.stop_on && violations::severity_of(attempt.rule) >= *job_.stop_on;
}

void CellRun::report_refusal(const protocol::Attempt& attempt) {
    violations_.add(attempt);
    if (!is_stopped_by(attempt)) return;
    if (phase_ < Phase::collecting) return stop(Outcome::stopped);
    // The proxy's report may arrive after the program has exited.
    if (!evidence_.stop_reason) evidence_.stop_reason = Outcome::stopped;
}

/// On a busy host, a program can pass a limit and then end before it is stopped. Init's figures count only
/// where the host's agree, and the host's alone would include its own delay.
std::optional<Outcome> CellRun::limit_passed_by(const protocol::Exit& exit) const {
    const auto exceeds = [](std::uint64_t nanoseconds, const std::optional<Duration>& limit) {
        return limit && std::cmp_greater(nanoseconds, limit->count());
    };
    if (exceeds(exit.wall_nanoseconds, stage_.timeout) && Clock::now() - began_ > stage_.timeout)
        return Outcome::timeout;
    if (exceeds(exit.cpu_nanoseconds, job_.limits.cpu_time) &&
        cell_->cpu_time().value_or(Duration::max()) > job_.limits.cpu_time)
        return Outcome::cpu_limit;
    return std::nullopt;
}

void CellRun::accept(const protocol::Exit& exit) {
    expect(Phase::running);
    evidence_.exit = exit;
    evidence_.passed_limit = limit_passed_by(exit);
    phase_ = Phase::collecting;
    next_cpu_check_.reset();
    const auto written_back = cell_->writer ? job_.limits.disk.value_or(gibibytes(64)).bytes : 0;
    deadline_ = transfer_deadline(stage_.start.most_file_bytes + written_back);
}

void CellRun::end_with(const std::exception_ptr& error) {
    error_ = error;
    phase_ = Phase::ended;
}

bool CellRun::is_streamed(bool is_stderr) const {
    return !stage_.is_compiler && (is_stderr ? job_.streams_stderr : job_.streams_stdout);
}

/// Waits for the proxy to report what the program left behind, such as a request that it made just before it
/// exited.
void CellRun::flush_proxy() {
    if (!flush_number_) {
        flush_number_ = proxy()->flush(!cell_->is_for_step());
        deadline_ = Clock::now() + time_to_flush;
    }
    if (!has_ended() && deadline_ <= Clock::now()) proxy()->give_up();
}

/// When to release output that was held back as the possible start of a match. Only a caller with an output
/// callback needs it before the end.
std::optional<Clock::time_point> CellRun::next_release() const {
    return redactor_ && (is_streamed(false) || is_streamed(true)) ? redactor_->next_pause() : std::nullopt;
}

void CellRun::release_held_output() {
    if (!redactor_) return;
    for (const bool is_stderr : {false, true}) keep({is_stderr, redactor_->pass_output(is_stderr, {}, true)});
}

Result CellRun::take_result(const Evidence& evidence) {
    if (error_ && !evidence.out_of_memory) std::rethrow_exception(error_);
    const auto note = give_verdict(evidence, stage_.start, result_);
    result_.err += note;
    if (is_streamed(true) && !note.empty()) caller_.deliver(OutputChunk{OutputChunk::err, note});

    if (result_.truncated && result_.value && job_.limits.output &&
        result_.value->size() >= job_.limits.output->bytes)
        violations_.add(violations::limit_hit(violations::Rule::output));

    const Duration elapsed = Clock::now() - began_;
    const auto reported = evidence.exit.value_or(protocol::Exit{.wall_nanoseconds = protocol::unlimited});
    const auto seconds = [](std::uint64_t nanoseconds) {
        return static_cast<double>(nanoseconds) / std::nano::den;
    };
    const auto measured = cell_->cpu_time();
    result_.usage = {seconds(std::min<std::uint64_t>(reported.wall_nanoseconds, elapsed.count())),
                     seconds(measured ? measured->count() : reported.cpu_nanoseconds),
                     evidence.peak_memory.value_or(reported.peak_memory)};
    if (!evidence.has_all_files) inbox_.cut_short();
    return std::move(result_);
}

overlay::Tree CellRun::returned_tree() const {
    auto tree = inbox_.tree();
    if (masks_files()) redactor_->withhold_masked(tree);
    return tree;
}

void CellRun::move_files_to(Result& result) {
    static const Files none;
    inbox_.report(stage_.is_compiler ? none : job_.files, result);
    if (cell_->writer) {
        for (auto& [path, reason] : cell_->writer->take_omissions()) {
            // git puts these in every new repository, and nobody misses them.
            const bool is_sample_hook = reason == overlay::obeyed_by_git && path.ends_with(".sample");
            if (reason != not_a_regular_file && !is_sample_hook)
                violations_.add({protocol::Rule::not_written, redactor_ ? redactor_->masked(path) : path});
            result.files_omitted[path] = std::move(reason);
        }
    }
    if (masks_files()) redactor_->finish(result, job_.files);
}

}  // namespace agentbox::host
