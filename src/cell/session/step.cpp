#include "cell/session/step.hpp"

#include <unistd.h>

#include <csignal>

#include "base/sys/tree.hpp"

namespace agentbox::cell::session {
namespace {

using protocol::CollectMode;
using protocol::Exit;

constexpr auto sweep_pause = std::chrono::milliseconds{2};
constexpr auto interrupt_pause = std::chrono::milliseconds{500};
constexpr int most_interrupts = 3;

}  // namespace

template <class Action>
void Step::or_fail(Action action) {
    try {
        action();
    } catch (const std::exception& error) {
        if (family_ && !family_->status) ::kill(family_->program.pid(), SIGKILL);
        let_go();
        host_.post(protocol::to_failure(error));
        phase_ = Phase::done;
    }
}

void Step::watch(sys::PollSet& events) {
    if (!host_has_gone_) events.watch(host_.fd(), host_.events(), [this] { or_fail([this] { hear(); }); });
    if (phase_ == Phase::stopping) events.wake_at(sys::Clock::now() + sweep_pause);
    if (phase_ == Phase::shipping && host_.unsent() == 0) events.wake_at(sys::Clock::now());
    if (phase_ != Phase::running && phase_ != Phase::stopping) return;
    if (is_python() && !interpreter_code_ && !interpreter_hung_up_)
        events.watch(household_.interpreter_events(), POLLIN, [this] { hear_interpreter(); });
    streams_.watch(events);
}

void Step::hear() {
    host_has_gone_ = !host_.fill();
    while (auto message = host_.next()) {
        if (phase_ == Phase::receiving) {
            if (input_.accept(*message, host_)) continue;
            if (auto start = receiver_.accept(std::move(*message))) begin(std::move(*start));
        } else if (const auto* signal = std::get_if<protocol::Signal>(&*message)) {
            if (family_ && !family_->status)
                household_.setting.signals->send(family_->program.pid(), signal->number);
        } else if (std::holds_alternative<protocol::Stop>(*message)) {
            stop();
        } else {
            if (streams_.interrupts(*message)) household_.setting.signals->note_signal(-1, SIGINT);
            streams_.accept(*message);
        }
    }
    if (phase_ == Phase::running) streams_.pass_input();
    if (host_has_gone_) stop();
}

void Step::begin(protocol::Start start) {
    const Setting& setting = household_.setting;
    if (setting.plan.process) setting.folder.relocate(start, setting.view.readable);
    start_ = std::move(start);
    household_.transient.insert(start_.transient.begin(), start_.transient.end());
    if (start_.collect_mode == CollectMode::files) make_folders_safely(start_.collect);
    phase_ = Phase::running;
    began_ = sys::Clock::now();
    cpu_before_ = household_.usage().cpu_nanoseconds;
    if (start_.action == protocol::Action::nothing) return finish({});

    mark_ = household_.marks.next();
    auto ends = start_.terminal ? streams_.open_terminal(*start_.terminal) : streams_.open_pipes();
    if (auto file = input_.take_file()) ends[0] = std::move(file);
    streams_.limit(start_);
    try {
        family_ = is_python() ? household_.engage_interpreter(host_, std::move(ends),
                                                              streams_.open_side_stream(), mark_)
                              : household_.start_family(host_, start_, std::move(ends), mark_);
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::resource_unavailable_try_again) throw;
        finish({Exit::Ending::not_started, EAGAIN});  // The session has all the processes that it may.
    }
}

void Step::stop() {
    if (phase_ == Phase::running) phase_ = Phase::stopping;
    if (phase_ == Phase::receiving) phase_ = Phase::done;
}

void Step::hear_interpreter() {
    std::uint8_t code = 0;
    const auto count = ::read(household_.interpreter_events(), &code, 1);
    if (count == 1) interpreter_code_ = code;
    interpreter_hung_up_ = count == 0 || (count < 0 && errno != EAGAIN);
}

/// The interpreter is interrupted, and killed only if that does not bring it back.
bool Step::has_stopped() {
    const Setting& setting = household_.setting;
    const bool is_spared = is_python() && !family_->status;
    const pid_t worker = family_->program.pid();
    if (is_spared && !interpreter_code_ && sys::Clock::now() >= next_interrupt_) {
        setting.signals->send(worker, ++interrupts_ > most_interrupts ? SIGKILL : SIGINT);
        next_interrupt_ = sys::Clock::now() + interrupt_pause;
    }
    if (kill_marked(setting.plan, setting.retained.proc.get(), mark_, is_spared ? worker : 0)) return false;
    if (is_python()) return interpreter_code_ || family_->status;
    return family_->status &&
           !family_->observer.is_listening();  // A sweep can miss one that forks and exits.
}

bool Step::advance() {
    or_fail([this] {
        if (phase_ == Phase::stopping && has_stopped()) finish({Exit::Ending::stopped});
        if (phase_ == Phase::running && interpreter_code_) finish({Exit::Ending::exited, *interpreter_code_});
        if (phase_ == Phase::running && family_->status) finish(exit_of(*family_->status));
        if (phase_ == Phase::shipping && (host_has_gone_ || !shipment_ || shipment_->advance())) {
            host_.post(protocol::Done{});
            phase_ = Phase::done;
        }
    });
    host_.flush();
    return phase_ != Phase::done || host_.unsent() > 0;
}

void Step::end_as(Exit::Ending ending) {
    if (phase_ == Phase::running || phase_ == Phase::stopping) or_fail([&] { finish({ending}); });
}

void Step::finish(Exit exit) {
    const auto failure = family_ && family_->status ? family_->program.failure_to_start() : std::nullopt;
    if (const auto* error = failure ? std::get_if<protocol::Failure>(&*failure) : nullptr)
        throw HostError{error->message};
    if (failure) exit = std::get<Exit>(*failure);
    const Exit usage = household_.usage();
    exit.wall_nanoseconds = std::chrono::nanoseconds{sys::Clock::now() - began_}.count();
    exit.cpu_nanoseconds = usage.cpu_nanoseconds - cpu_before_;
    exit.peak_memory = usage.peak_memory;
    exit.state_lost = is_python() && household_.take_lost_state();
    streams_.relay_rest();
    const bool is_build = start_.collect_mode == CollectMode::files;
    // What a compiler made must stay until it is sent. The step that runs it removes it.
    if (is_build && exit.ending == Exit::Ending::exited && exit.value == 0) {
        household_.transient.erase(start_.collect);
        std::erase(start_.transient, start_.collect);
    }
    let_go();
    host_.post(exit);
    shipment_.emplace(host_, harvest(), start_.most_file_bytes);
    phase_ = Phase::shipping;
}

Listing Step::harvest() {
    if (start_.collect_mode == CollectMode::nothing) return {};
    auto listing = list_harvest(household_.setting, start_, household_.transient, Others::alive);
    if (start_.collect_mode == CollectMode::changed || start_.collect_mode == CollectMode::mark_unchanged)
        household_.news.sift(listing);
    return start_.collect_mode == CollectMode::mark_unchanged ? Listing{} : std::move(listing);
}

void Step::let_go() {
    if (const auto family = std::exchange(family_, nullptr)) household_.adopt(*family);
    streams_.release_to(household_.drains);
    for (const auto& path : std::exchange(start_.transient, {})) {
        household_.transient.erase(path);
        if (::unlink(path.c_str()) != 0) sys::try_remove_tree(path);  // Nothing else has its random name.
    }
}

}  // namespace agentbox::cell::session
