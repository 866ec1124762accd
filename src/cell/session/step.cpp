#include "cell/session/step.hpp"

#include <unistd.h>

#include <csignal>

#include "base/sys/tree.hpp"

namespace agentbox::cell::session {
namespace {

using protocol::CollectMode;
using protocol::Exit;

constexpr auto kill_pause = std::chrono::milliseconds{2};
constexpr auto interrupt_pause = std::chrono::milliseconds{500};
constexpr int most_interrupts = 3;

}  // namespace

void Step::prepare() {
    transient_ = start().transient;
    session_.transient.insert(transient_.begin(), transient_.end());
    if (start().collect_mode == CollectMode::files) make_folders_safely(start().collect);
}

void Step::launch() {
    cpu_before_ = cell().watchdog->with_usage({}).cpu_nanoseconds;
    if (start().action == protocol::Action::nothing) return finish({});

    tag_ = session_.tags.next();
    const auto& terminal = start().terminal;
    auto ends = terminal ? streams().open_terminal(*terminal) : streams().open_pipes();
    if (auto file = take_input_file()) ends[0] = std::move(file);
    try {
        tree_ = is_python() ? session_.run_in_interpreter(channel, std::move(ends),
                                                          streams().open_side_stream(), tag_)
                            : session_.start_tree(channel, start(), std::move(ends), tag_);
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::resource_unavailable_try_again) throw;
        finish({Exit::Ending::not_started, EAGAIN});  // The session is at its limit of processes.
    }
}

void Step::watch_program(sys::PollSet& events) {
    if (is_stopping()) events.wake_at(sys::Clock::now() + kill_pause);
    if (is_python() && !interpreter_code_ && !interpreter_hung_up_)
        events.watch(session_.interpreter_events(), POLLIN, [this] { read_interpreter(); });
}

void Step::read_interpreter() {
    std::uint8_t code = 0;
    const auto count = ::read(session_.interpreter_events(), &code, 1);
    if (count == 1) interpreter_code_ = code;
    interpreter_hung_up_ = count == 0 || (count < 0 && errno != EAGAIN);
}

std::optional<Exit> Step::poll_exit() {
    if (is_stopping()) return try_stop() ? std::optional{Exit{Exit::Ending::stopped}} : std::nullopt;
    if (interpreter_code_) return Exit{Exit::Ending::exited, *interpreter_code_};
    const auto status = tree_->status;
    return status ? std::optional{exit_of(*status)} : std::nullopt;
}

/// Kills the step's processes, and returns whether all have gone. The interpreter holds the session's state,
/// so it is interrupted instead, and killed only if it does not respond.
bool Step::try_stop() {
    const bool is_spared = is_python() && !tree_->status;
    const pid_t worker = tree_->program.pid();
    if (is_spared && !interpreter_code_ && sys::Clock::now() >= next_interrupt_) {
        cell().signals->send(worker, ++interrupts_ > most_interrupts ? SIGKILL : SIGINT);
        next_interrupt_ = sys::Clock::now() + interrupt_pause;
    }
    if (kill_tagged(cell().plan, cell().handles.proc.get(), tag_, is_spared ? worker : 0)) return false;
    if (is_python()) return interpreter_code_ || tree_->status;
    // One pass over /proc can miss a process that forks and exits, but the listener stays open for it.
    return tree_->status && !tree_->observer.is_listening();
}

protocol::FromCell Step::clean_up(Exit exit) {
    if (const auto failure = tree_ && tree_->status ? tree_->program.failure_to_start() : std::nullopt) {
        if (const auto* error = std::get_if<protocol::Failure>(&*failure)) throw HostError{error->message};
        exit.ending = std::get<Exit>(*failure).ending;
        exit.value = std::get<Exit>(*failure).value;
    }
    exit = cell().watchdog->with_usage(exit);
    exit.cpu_nanoseconds -= cpu_before_;
    exit.state_lost = is_python() && session_.take_lost_state();
    streams().relay_rest();

    // A compiler's output must stay until it is sent. The step that runs it removes it.
    const bool is_build = start().collect_mode == CollectMode::files;
    if (is_build && exit.ending == Exit::Ending::exited && exit.value == 0) {
        session_.transient.erase(start().collect);
        std::erase(transient_, start().collect);
    }
    release();
    return exit;
}

Listing Step::files_to_return() {
    const auto mode = start().collect_mode;
    if (mode == CollectMode::nothing) return {};
    auto listing = list_files(cell(), start(), session_.transient, OtherProcesses::alive);
    if (mode == CollectMode::changed || mode == CollectMode::mark_unchanged)
        session_.changes.keep_only_changes(listing);
    return mode == CollectMode::mark_unchanged ? Listing{} : std::move(listing);
}

bool Step::try_abandon() {
    if (const pid_t worker = signal_target()) ::kill(worker, SIGKILL);
    release();
    return true;
}

/// Hands what outlives the step to the session, and removes its transient files.
void Step::release() {
    if (const auto tree = std::exchange(tree_, nullptr)) session_.reassign_to_session(*tree);
    streams().release_to(session_.orphaned_outputs);
    for (const auto& path : std::exchange(transient_, {})) {
        session_.transient.erase(path);
        if (::unlink(path.c_str()) != 0) sys::try_remove_tree(path);  // Nothing else has its random name.
    }
}

}  // namespace agentbox::cell::session
