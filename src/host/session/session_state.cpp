#include "host/session/session_state.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/sys/format.hpp"
#include "host/local/cell_run.hpp"
#include "host/local/socket_owner.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t most_tunnels = 64;  // Later connections wait their turn.

}  // namespace

void SessionState::forward(sys::Fd listener, std::uint16_t port) {
    const std::lock_guard lock{mutex_};
    if (why_closed_.empty()) listeners_.emplace_back(std::move(listener), port);
}

void SessionState::move_in(Run& run) {
    run_ = &run;
    run.cell().counters->hold_all();
    last_used_ = sys::Clock::now();
}

void SessionState::move_in(std::string remote_name) {
    const std::lock_guard lock{mutex_};
    remote_name_ = std::move(remote_name);
}

std::string SessionState::remote_name() const {
    const std::lock_guard lock{mutex_};
    return remote_name_;
}

std::optional<sys::Clock::time_point> SessionState::idle_deadline() const {
    if (!limits_.session_idle || steps_ > 0 || !tunnels_.empty() || went_idle_) return std::nullopt;
    return last_used_ + *limits_.session_idle;
}

void SessionState::advance() {
    if (!tunnels_.empty()) last_used_ = sys::Clock::now();
    tunnels_.remove_if([](const sys::Relay& tunnel) { return tunnel.is_over(); });
    if (const auto deadline = idle_deadline(); deadline && *deadline <= sys::Clock::now()) {
        went_idle_ = true;
        run_->stop(Outcome::timeout);
    }
}

void SessionState::watch(sys::PollSet& events) {
    events.wake_at(idle_deadline());
    for (auto& tunnel : tunnels_) tunnel.watch(events);
    if (tunnels_.size() >= most_tunnels) return;
    const std::lock_guard lock{mutex_};
    for (const auto& each : listeners_)
        events.watch(each.first.get(), POLLIN, [this, &each] { accept(each.first.get(), each.second); });
}

/// The cell never gets the connection itself, which is a socket of the host's network.
void SessionState::accept(int listener, std::uint16_t port) try {
    sys::Fd connection = sys::duplicate(sys::Fd{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}.get());
    if (!is_from_own_user(connection.get())) return;
    sys::set_no_delay(connection.get());
    auto [ours, theirs] = sys::make_socket_pair();
    run_->cell().channel.post(protocol::OpenTunnel{port}, protocol::descriptor_list(std::move(theirs)));
    tunnels_.emplace_back(std::move(connection), std::move(ours));
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the client sees its connection close.
}

std::unique_ptr<Cell> SessionState::open_step() {
    throw_if_closed();
    Cell& own = run_->cell();
    auto [ours, theirs] = sys::make_socket_pair();
    auto step = std::make_unique<Cell>(0, nullptr, std::move(ours));
    step->counters = own.counters;
    step->enforced = own.enforced;
    step->gate = own.gate;
    step->cpu_before = own.counters->cpu_time().value_or(Duration::zero());
    step->memory_kills_before = own.counters->memory_kills();
    step->refused_forks_before = own.counters->refused_forks();
    own.channel.post(protocol::OpenStep{}, protocol::descriptor_list(std::move(theirs)));
    own.channel.flush();
    ++steps_;
    return step;
}

void SessionState::step_ended() {
    --steps_;
    last_used_ = sys::Clock::now();
}

std::optional<Outcome> SessionState::outcome() const {
    return run_ == nullptr ? outcome_ : run_->stop_reason().value_or(outcome_.value_or(Outcome::cancelled));
}

void SessionState::evict() {
    was_evicted_ = true;
    if (run_ != nullptr) run_->abandon();
}

void SessionState::close_for_memory() {
    outcome_ = Outcome::out_of_memory;
    const std::lock_guard lock{mutex_};
    if (why_closed_.empty()) why_closed_ = "this session is closed (it ran out of memory); open another";
}

std::string SessionState::explain(const Ending& ending) const {
    const auto* result = std::get_if<Result>(&ending);
    if (result == nullptr) {
        try {
            std::rethrow_exception(std::get<std::exception_ptr>(ending));
        } catch (const std::exception& error) {
            return sys::format(" ({})", error.what());
        }
    }
    if (went_idle_) return " (it was idle for longer than limits.session_idle)";
    if (was_evicted_) return " (a step could not be stopped)";
    if (result->outcome == Outcome::timeout)
        return remote_name().empty() ? " (it has lasted for limits.session_lifetime)"
                                     : " (by limits.session_idle or limits.session_lifetime)";
    return result->ok() || result->outcome == Outcome::cancelled ? ""
                                                                 : sys::format(" (it {})", result->summary());
}

void SessionState::move_out(const Ending& ending) {
    if (const auto* result = std::get_if<Result>(&ending))
        outcome_ = result->exit_code || result->signal ? Outcome::cancelled : result->outcome;
    run_ = nullptr;
    tunnels_.clear();
    auto why = sys::format("this session is closed{}; open another", explain(ending));
    const auto* result = std::get_if<Result>(&ending);
    if (result == nullptr) returns_files_ = false;
    if (returns_files_ && has_overlay_) {
        why += ". Its changes are kept, and changes() returns them";
    } else if (result != nullptr && !result->files.empty()) {
        why += ". Its files are kept, in the result of close()";
    }
    const std::lock_guard lock{mutex_};
    listeners_.clear();
    if (why_closed_.empty()) why_closed_ = why;
}

std::string SessionState::why_closed() const {
    const std::lock_guard lock{mutex_};
    return why_closed_;
}

void SessionState::throw_if_closed() const {
    if (const auto why = why_closed(); !why.empty()) throw PolicyError{why};
}

}  // namespace agentbox::host
