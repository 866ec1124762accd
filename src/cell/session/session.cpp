#include "cell/session/session.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <memory>
#include <optional>

#include "base/sys/check.hpp"
#include "base/sys/relay.hpp"
#include "base/sys/tree.hpp"
#include "cell/files/write_back.hpp"
#include "cell/init/supervisor.hpp"
#include "cell/session/context.hpp"

namespace agentbox::cell::session {

/// A base of Step, so that the channel is made before the Supervisor that refers to it.
struct StepSocket {
    protocol::ChannelFromCell channel;
};

/// One step of a session, on a socket of its own. What it leaves running stays, unless the step is stopped.
class Step final : private StepSocket, public Supervisor {
public:
    Step(SessionContext& session, sys::Fd socket)
        : StepSocket{{std::move(socket), protocol::Peer::trusted}},
          Supervisor{session.cell, channel},
          session_{session} {}

    /// Leaves the socket open for as long as init lives.
    void keep_socket_open() { channel.release().release(); }

private:
    void prepare() override;
    void launch() override;
    void watch_program(sys::PollSet& events) override;
    [[nodiscard]] pid_t signal_target() const override {
        return tree_ && !tree_->status ? tree_->program.pid() : 0;
    }
    [[nodiscard]] bool starts_alone() const override { return session_.is_idle(); }
    std::optional<protocol::Exit> poll_exit() override;
    protocol::FromCell clean_up(protocol::Exit exit) override;
    Listing files_to_return() override;
    bool try_abandon() override;

    [[nodiscard]] bool is_python() const { return start().action == protocol::Action::python; }
    void read_interpreter();
    bool try_stop();
    void release();

    SessionContext& session_;
    std::vector<std::string> transient_;  ///< Paths to remove when the step ends.
    StepTag tag_{};
    std::shared_ptr<ProcessTree> tree_;
    std::optional<std::uint8_t> interpreter_code_;
    bool interpreter_hung_up_ = false;
    sys::Clock::time_point next_interrupt_;
    int interrupts_ = 0;
    std::uint64_t cpu_before_ = 0;
};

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
    if (start().collect_mode == CollectMode::files) make_folders_safely(start().collect, owner());
}

void Step::launch() {
    cpu_before_ = cell().watchdog->with_usage({}).cpu_nanoseconds;
    if (start().action == protocol::Action::nothing) return finish({});

    tag_ = session_.tags.next();
    const auto& terminal = start().terminal;
    auto ends = terminal ? streams().open_terminal(*terminal) : streams().open_pipes();
    if (const auto user = owner(); user && terminal)
        sys::check(::fchown(ends[0].get(), user->user, -1), "give the terminal to its user");
    if (auto file = take_input_file()) ends[0] = std::move(file);
    if (const auto& root = cell().handles.mounts.root;
        root && start().action == protocol::Action::pack_changes)
        ends[0] = sys::duplicate(root->upper.get());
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

namespace {

using Ending = protocol::Exit::Ending;

/// On loopback a refusal comes at once, so a connection that is still in progress counts as made.
template <class Address>
sys::Fd try_connect(int family, const Address& address) {
    sys::Fd socket{::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    const auto attempt = [&] {
        return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
    };
    if (!attempt() && !(errno == EINPROGRESS && (attempt() || errno == EALREADY))) return {};
    sys::set_no_delay(socket.get());
    return socket;
}

sys::Fd try_connect_to_loopback(std::uint16_t port) {
    if (auto socket = try_connect(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}))
        return socket;
    return try_connect(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback});
}

/// A call with no program of its own. Its event loop also serves its steps and tunnels.
class Session final : public Supervisor {
public:
    Session(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& warm_python)
        : Supervisor{cell, host}, host_channel_{host}, context_{cell, host, start(), warm_python} {}

private:
    void prepare() override {}
    void launch() override { cell().watchdog->start(); }

    void watch_program(sys::PollSet& events) override {
        context_.watch(events);
        if (cell().write_back) cell().write_back->watch(events);
        for (auto& step : steps_) step.watch(events);
        for (auto& tunnel : tunnels_) tunnel.watch(events);
    }

    bool accept(const protocol::ToCell& message) override {
        if (std::holds_alternative<protocol::OpenStep>(message)) {
            steps_.emplace_back(context_, host_channel_.take_descriptor());
        } else if (const auto* tunnel = std::get_if<protocol::OpenTunnel>(&message)) {
            sys::Fd outer = host_channel_.take_descriptor();
            if (auto inner = try_connect_to_loopback(tunnel->port))
                tunnels_.emplace_back(std::move(outer), std::move(inner));
        } else {
            ending_ = std::holds_alternative<protocol::InputEnd>(message) ? Ending::exited : Ending::stopped;
        }
        return true;
    }

    std::optional<protocol::Exit> poll_exit() override {
        if (is_stopping()) ending_ = Ending::stopped;
        if (context_.must_stop()) ending_ = Ending::violation;
        if (const auto limit = cell().watchdog->check()) {
            end_steps(*limit);
            // Killing frees memory and processes, so the session survives those limits, but not these.
            if (*limit == Ending::over_cpu || *limit == Ending::over_disk) ending_ = limit;
        }
        if (ending_) return protocol::Exit{*ending_};
        steps_.remove_if([](Step& step) { return !step.advance(); });
        tunnels_.remove_if([](const sys::Relay& tunnel) { return tunnel.is_over(); });
        return std::nullopt;
    }

    void end_steps(Ending ending) {
        context_.kill_everyone();
        for (auto& step : steps_) step.end_as(ending);
    }

    protocol::FromCell clean_up(protocol::Exit exit) override {
        end_steps(exit.ending == Ending::exited ? Ending::stopped : exit.ending);
        for (auto& step : steps_) {
            step.advance();
            step.keep_socket_open();  // The host must learn why the session ended before a step's socket
                                      // closes.
        }
        context_.finish();
        steps_.clear();  // This removes any file that had arrived only in part.
        tunnels_.clear();
        return cell().watchdog->with_usage(exit);
    }

    /// A session that its caller did not close returns its files, which exist nowhere else.
    Listing files_to_return() override {
        return ending_ == Ending::exited ? Listing{} : list_final_files(cell(), start(), std::nullopt);
    }

    protocol::ChannelFromCell& host_channel_;
    SessionContext context_;
    std::list<Step> steps_;
    std::list<sys::Relay> tunnels_;
    std::optional<Ending> ending_;
};

}  // namespace

void serve(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& warm_python) {
    Session session{cell, host, warm_python};
    host.send(protocol::Ready{});
    session.run();
}

}  // namespace agentbox::cell::session
