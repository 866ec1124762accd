#include "host/scheduler/scheduled_call.hpp"

#include <algorithm>
#include "host/scheduler/backend.hpp"
#include "host/session/session_state.hpp"

namespace agentbox::host {

Activity::~Activity() {
    for (auto* lane : lanes()) {
        if (begun_ && lane != nullptr) lane->leave();
    }
    if (is_compiling_) task_.compilation->is_under_way = false;  // The next to begin compiles instead.
}

/// A step runs in its session's turn.
std::array<Lane*, 2> Activity::lanes() const {
    return {lane_.get(), is_step() ? nullptr : task_.realm->turns.get()};
}

bool Activity::may_begin() const {
    return std::ranges::all_of(lanes(),
                               [](const Lane* lane) { return lane == nullptr || lane->has_room(); }) &&
           !(task_.compilation && task_.compilation->is_under_way);
}

void Activity::begin() {
    begun_ = true;
    for (auto* lane : lanes()) {
        if (lane != nullptr) lane->enter();
    }
    is_compiling_ = task_.compilation && !task_.compilation->result;
    if (is_compiling_) task_.compilation->is_under_way = true;
    if (is_compiling_ || !task_.compilation) return;
    for (const auto& attempt : task_.compilation->attempts) witness_.see(attempt);
}

bool Activity::advance() {
    try {
        auto result = task_.remote ? ask_server(*task_.remote) : take_steps();
        if (!result) return false;
        if (task_.expected && !result->ok()) result->passed = false;
        finish(std::move(*result));
    } catch (const std::exception&) {
        finish(std::current_exception());
    }
    return true;
}

void Activity::watch(sys::PollSet& events) {
    if (remote_run_) return remote_run_->watch(events);
    if (run_) run_->watch(events);
    if (input_file_ && exchange_->whole_input_size() > 0) events.wake_at(sys::Clock::now());
    if (run_ && task_.is_session()) task_.occupancy->watch(events);
    // A later call of this turn may have been its session's, or one of its steps.
    if (run_ ? run_->ended() : is_step() && !task_.occupancy->is_waiting_for_a_cell())
        events.wake_at(sys::Clock::now());
}

void Activity::finish(Ending ending) {
    if (task_.is_session()) task_.occupancy->move_out(ending);
    end_run();
    witness_.finish(std::move(ending));
}

void Activity::end_run() {
    if (run_ && is_step()) task_.occupancy->step_ended();
    if (!task_.is_session()) run_.reset();  // Its occupancy points at it until it has moved out.
}

std::optional<Result> Activity::take_steps() {
    while (true) {
        if (!run_ && exchange_->cancelled()) return cancelled_result();
        if (task_.steps.at(step_).compiles && task_.compilation->result) {
            if (auto failure = after_compiling(*task_.compilation->result)) return failure;
            ++step_;
        }
        if (!run_ && !(make_input_file() && obtain_cell())) return std::nullopt;
        if (task_.is_session()) task_.occupancy->advance();
        if (run_) run_->advance();
        if (!run_ || !run_->ended()) return std::nullopt;

        Result result = run_->conclude();
        end_run();
        if (!is_compiling_) return result;
        if (result.outcome == Outcome::cancelled) return after_compiling(result);
        if (task_.compilation->keep) task_.compilation->keep(result);
        *task_.compilation = {.result = std::make_unique<Result>(std::move(result)),
                              .attempts = witness_.seen()};
        is_compiling_ = false;
    }
}

std::optional<Result> Activity::ask_server(RemoteRequest& request) {
    if (!remote_run_) {
        if (exchange_->cancelled()) return cancelled_result();
        if (is_step() && task_.occupancy->is_waiting_for_a_cell()) return std::nullopt;
        if (is_step()) task_.occupancy->throw_if_closed();
        if (request.action == "nothing") return Result{.exit_code = 0};
        remote_run_ = std::make_unique<RemoteRun>(task_.realm->dialer(), task_, std::move(request),
                                                  *exchange_, witness_);
    }
    return remote_run_->advance();
}

/// The size of the input that this step gets as a file, or 0.
std::size_t Activity::whole_input_size() const {
    const Step& step = task_.steps.at(step_);
    const auto action = step.start.action;
    const bool is_code =
        !step.compiles && (action == protocol::Action::program || action == protocol::Action::python);
    return is_code ? exchange_->whole_input_size() : 0;
}

/// A piece in each turn, so that a large input delays no other call. True once there is no more to do.
bool Activity::make_input_file() {
    if (whole_input_size() == 0 || task_.realm->planner()->declared().isolation == Isolation::microvm)
        return true;
    if (!input_file_) input_file_.emplace();
    const auto piece = exchange_->take_input(mebibytes(4).bytes);
    input_file_->add(piece.bytes);
    return piece.is_last;
}

void Activity::send_input_file(Cell& cell) {
    if (auto file = std::exchange(input_file_, std::nullopt))
        return cell.channel.post(protocol::InputFile{}, protocol::descriptor_list(file->finish()));
    // A microVM makes the file in its own memory. Where it has no room, or may make none, the input is a
    // stream.
    const auto size = whole_input_size();
    if (size == 0 || size > task_.limits.memory.value_or(gibibytes(1)).bytes / 4 ||
        task_.realm->planner()->plan().cell.only_runtime)
        return;
    cell.channel.post(protocol::InputFile{.is_attached = false});
    while (whole_input_size() > 0)
        cell.channel.post(protocol::Input{exchange_->take_input(protocol::chunk_size).bytes});
}

bool Activity::obtain_cell() {
    Step& step = task_.steps.at(step_);
    if (is_step()) {
        if (!task_.occupancy->is_waiting_for_a_cell()) start_run(task_.occupancy->open_step());
        return run_.has_value();
    }
    if (!claim_) claim_ = task_.realm->pool().claim(step.cell);
    if (!claim_->answered()) return false;
    const auto claim = std::exchange(claim_, nullptr);
    if (claim->failure && step.start_if_cold) {  // It is as well confined, and `enforced` tells.
        step.start = std::move(*step.start_if_cold);
        step.start_if_cold.reset();
        step.cell.kind = protocol::CellKind::native;
        return obtain_cell();
    }
    claim->throw_if_failed();
    start_run(std::move(claim->cell));
    return true;
}

void Activity::start_run(std::unique_ptr<Cell> cell) {
    static const Files none;
    const auto& compilation = task_.compilation;
    const Files& built = compilation && compilation->result ? compilation->result->files : none;
    send_input_file(*cell);
    Run& run = run_.emplace(std::move(cell), task_, task_.steps.at(step_), built, *exchange_, witness_);
    if (task_.is_session()) task_.occupancy->move_in(run);
}

std::optional<Result> Activity::after_compiling(const Result& compiler) {
    if (compiler.ok()) return std::nullopt;
    Result result{.outcome = compiler.outcome,
                  .start_errno = compiler.start_errno,
                  .truncated = compiler.truncated,
                  .usage = compiler.usage,
                  .enforced = compiler.enforced};
    if (compiler.exit_code || compiler.signal) result.outcome = Outcome::compile_error;
    tell(result, compiler.out + compiler.err);
    if (result.outcome != Outcome::compile_error && !result.start_errno)
        tell(result, "agentbox: it was the compiler that was stopped\n");
    return result;
}

void Activity::tell(Result& result, const std::string& text) {
    result.err += text;
    if (task_.streamed[1] && !text.empty())
        exchange_->deliver(CallChannel::Chunk{CallChannel::Chunk::err, text});
}

}  // namespace agentbox::host
