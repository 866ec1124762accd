#include "cell/session/shell.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "cell/session/shell_script.hpp"

namespace agentbox::cell::session {
namespace {

constexpr std::size_t largest_shell_state = std::size_t{16} << 20U;
constexpr auto time_for_each_signal = std::chrono::milliseconds{700};
/// As for `exec > >(tee log)`, whose tee is still writing when the command has ended.
constexpr auto time_for_late_output = std::chrono::milliseconds{250};
constexpr unsigned status_after_stop = 124;

/// Returns the bytes that have arrived, or nothing once no more can.
std::optional<std::string> read_available(int fd) {
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto count = ::read(fd, buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EAGAIN)) return std::nullopt;
    return std::string(buffer.data(), std::max<ssize_t>(count, 0));
}

std::vector<std::string_view> read_only_in(const ShellState& state) {
    constexpr std::string_view start = "declare -";
    auto lines = sys::split(state.settings, "\n");
    std::erase_if(lines, [&](std::string_view line) {
        return !line.starts_with(start) || line.find('r', start.size()) > line.find(' ', start.size());
    });
    return lines;
}

/// A descriptor that scripts do not use. Bash uses the next few too, and must not reach the sentinel.
int descriptor_for_socket(const protocol::CellPlan& plan) {
    const auto& limits = plan.limits.program_rlimits;
    const auto open_files = std::ranges::find(limits, RLIMIT_NOFILE, &protocol::Rlimit::resource);
    const std::uint64_t most =
        open_files == limits.end() ? 256 : std::min<std::uint64_t>(open_files->value, 256);
    return static_cast<int>(most) - (plan.sentinel_descriptor() ? 10 : 3);
}

/// The files through which the shell reaches one step's streams. They stay until the next step replaces them,
/// so a full disk has room for those.
class StreamFiles {
public:
    StreamFiles(const StepParts& step, std::string name)
        : path_{step.session.cell.folder.path() + layout::shared_memory},
          folder_{sys::open_path(path_, O_PATH | O_DIRECTORY | O_NOFOLLOW)},
          name_{std::move(name)},
          owner_{step.owner} {
        for (const char* kind : {"in", "out", "err", "state"})
            ::unlinkat(folder_.get(), name_of(kind).c_str(), 0);
    }

    [[nodiscard]] std::string path_of(const char* kind) const { return sys::join(path_, name_of(kind)); }

    /// Opens both ends, so that neither init nor the shell waits for the other.
    [[nodiscard]] sys::Fd make_pipe(const char* kind) const {
        sys::check(::mkfifoat(folder_.get(), name_of(kind).c_str(), 0600), "make a pipe for the shell in {}",
                   path_);
        return given_to_user(open(kind, O_RDWR));
    }

    [[nodiscard]] sys::Fd open(const char* kind, int flags) const {
        sys::Fd pipe = sys::open_at(folder_.get(), name_of(kind), flags | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
        if (!S_ISFIFO(sys::status_of(pipe.get()).st_mode))
            sys::throw_failure(EEXIST, "open a pipe for the shell");
        return pipe;
    }

    [[nodiscard]] sys::Fd make_input() const {
        return given_to_user(sys::open_at(folder_.get(), name_of("in"), O_WRONLY | O_CREAT | O_EXCL, 0600));
    }

private:
    [[nodiscard]] std::string name_of(const char* kind) const { return sys::format("{}-{}", name_, kind); }

    /// The sticky bit is for Streams::is_output. Under sudo or su, /dev/stdout is opened by another user.
    [[nodiscard]] sys::Fd given_to_user(sys::Fd file) const {
        if (owner_) sys::check(::fchown(file.get(), owner_->user, owner_->group), "give a file to its user");
        ::fchmod(file.get(), S_ISFIFO(sys::status_of(file.get()).st_mode) ? S_ISVTX | 0666 : 0644);
        return file;
    }

    std::string path_;
    sys::Fd folder_;
    std::string name_;
    std::optional<FileOwner> owner_;
};

}  // namespace

class Shell::Work final : public StepWork {
public:
    Work(Shell& shell, const StepParts& step)
        : shell_{shell},
          step_{step},
          files_{step, shell.name_},
          input_{step.streams.open_input()},
          output_ends_{files_.make_pipe("out"), files_.make_pipe("err")},
          outputs_{files_.open("out", O_RDONLY), files_.open("err", O_RDONLY)},
          state_pipe_{files_.make_pipe("state")} {
        sys::set_nonblocking(input_.get());
        step.streams.replace_outputs(sys::duplicate(outputs_[0].get()), sys::duplicate(outputs_[1].get()));
    }
    ~Work() override {
        if (bash_) step_.session.reassign_to_session(*bash_->tree);
    }
    AGENTBOX_IMMOVABLE(Work);

    void watch(sys::PollSet& events) override {
        const auto wake = [] {};  // The work is done in poll_exit, where an error ends only this step.
        events.watch(input_.get(), POLLIN, wake);
        events.watch(state_pipe_.get(), POLLIN, wake);
        events.wake_at(late_output_deadline_);
        for (const sys::Fd& output : outputs_) events.watch(output.get(), 0, wake);
        if (bash_ && !has_hung_up_)
            events.watch(bash_->socket.get(), POLLIN | (has_unsent() ? POLLOUT : 0), wake);
    }

    [[nodiscard]] pid_t signal_target() const override { return bash_ ? bash_->tree->worker->live_pid() : 0; }

    std::optional<protocol::Exit> poll_exit() override {
        using Ending = protocol::Exit::Ending;
        if (!bash_ && try_storing_input()) begin();
        if (!bash_) return std::nullopt;
        exchange();
        if ((status_ || bash_->tree->worker->status) && may_get_late_output()) return std::nullopt;
        if (status_ == shell_script::bad_cwd) return protocol::Exit{Ending::bad_cwd, ENOENT};
        if (status_) return protocol::Exit{Ending::exited, static_cast<std::uint8_t>(*status_)};
        const auto status = bash_->tree->worker->status;
        return status ? std::optional{exit_of(*status)} : std::nullopt;
    }

    /// The shell is first asked to leave the command, then to save its state and exit, and is then killed.
    bool try_stop() override {
        if (!bash_) return true;
        exchange();
        const pid_t bash = signal_target();
        const auto others = step_.session.tagged(step_.tag, bash);
        if (bash != 0 && !status_) {
            // If the shell is reading $(...), killing that would run the command with only part of its
            // output.
            const bool must_exit = signals_sent_ < 2 && holds_a_pipe(step_.session.proc(), bash);
            if (must_exit) signals_sent_ = 1;
            if (must_exit || sys::Clock::now() >= next_signal_) send_next_signal(bash);
            if (signals_sent_ > 1) return false;
        }
        if (!others.empty()) step_.end_output();  // Bash would name each process that is killed.
        return !kill_each(step_.session.proc(), others) && (status_ || bash == 0);
    }

    void complete(protocol::Exit& exit) override {
        if (!bash_) return;
        bash_->tree->note_failure_to_start(exit);
        if (shell_.process_ != bash_) return;  // A rollback has ended it.
        exchange();
        ShellState state = *shell_.state_;
        const auto end = state_.find('\0');
        const bool is_whole = end != std::string::npos && state_.find('\0', end + 1) == state_.size() - 1;
        if (is_whole) state = {state_.substr(0, end), state_.substr(end + 1, state_.size() - end - 2)};
        state.last_status = exit.ending == protocol::Exit::Ending::exited ? exit.value : status_after_stop;
        shell_.state_ = std::make_shared<ShellState>(std::move(state));
        shell_.is_state_current_ = is_whole;
        // A shell that was asked to exit must not get the next command.
        if (signals_sent_ > 1 && signal_target() != 0) ::kill(signal_target(), SIGKILL);
        if (signals_sent_ > 1 || !status_) shell_.process_.reset();
    }

private:
    [[nodiscard]] bool has_unsent() const { return sent_ < request_.size(); }

    bool may_get_late_output() {
        if (!late_output_deadline_) {
            output_ends_ = {};
            late_output_deadline_ = sys::Clock::now() + time_for_late_output;
        }
        for (sys::Fd& output : outputs_) {
            if (output && sys::wait_for(output.get(), 0, std::chrono::seconds{0})) output.close();
        }
        return (outputs_[0] || outputs_[1]) && sys::Clock::now() < *late_output_deadline_;
    }

    /// The input is a file, because opening /dev/stdin on a named pipe would wait for a writer. Returns
    /// whether all of it has come.
    bool try_storing_input() try {
        while (const auto bytes = read_available(input_.get())) {
            if (bytes->empty()) return false;
            if (!input_file_) input_file_ = files_.make_input();
            sys::write_all(input_file_.get(), *bytes);
        }
        input_.close();
        return true;
    } catch (const std::system_error& error) {
        if (error.code().value() != ENOSPC) throw;
        throw PolicyError{"input: it does not fit in the cell; raise limits.disk, or use exec"};
    }

    void begin() {
        const protocol::Start& start = step_.start;
        shell_script::Request request{.token = sys::format("step-{}", static_cast<std::uint64_t>(step_.tag)),
                                      .command = start.source,
                                      .input = input_file_ ? files_.path_of("in") : "/dev/null",
                                      .output = files_.path_of("out"),
                                      .errors = files_.path_of("err"),
                                      .state = files_.path_of("state"),
                                      .last_status = shell_.state_->last_status};
        request.usual_folder = step_.session.start.cwd;
        request.files_were_replaced = std::exchange(shell_.files_were_replaced_, false);
        request.cwd = start.shell.has_cwd ? start.cwd : "";
        request.environment = start.shell.environment;
        if (std::exchange(shell_.has_other_state_, false) || !shell_.is_alive())
            request.state_to_restore = shell_.state_->extras + shell_.state_->settings;
        if (shell_.is_alive()) {
            SessionContext::assign_to_step(*shell_.process_->tree, step_.host);
            try_set_tag(shell_.pid(), step_.tag);
        } else {
            request.files_were_replaced = false;
            start_bash(request.state_to_restore.empty() ? request.usual_folder : "/");
            request_ = shell_script::loop(descriptor_for_socket(step_.session.cell.plan));
        }
        bash_ = shell_.process_;
        token_ = request.token + " ";
        request_ += shell_script::encode(request);
    }

    void start_bash(const std::string& folder) {
        auto [ours, theirs] = sys::make_socket_pair();
        sys::set_nonblocking(ours.get());
        const protocol::Start program{.argv = shell_script::arguments(),
                                      .environment = step_.start.environment,
                                      .cwd = folder,
                                      .only_this_program = step_.start.only_this_program,
                                      .account = step_.start.account};
        sys::Fd nowhere = sys::open_path("/dev/null", O_WRONLY);
        StandardStreams streams{std::move(theirs), sys::duplicate(nowhere.get())};
        streams[2] = std::move(nowhere);
        auto tree = step_.session.start_tree(step_.host, program, std::move(streams), step_.tag);
        shell_.process_ = std::make_shared<Process>(Process{std::move(tree), std::move(ours)});
    }

    void exchange() {
        if (has_unsent())
            sent_ += std::max<ssize_t>(
                ::send(bash_->socket.get(), request_.data() + sent_, request_.size() - sent_, MSG_NOSIGNAL),
                0);
        const auto answers = has_hung_up_ ? std::nullopt : read_available(bash_->socket.get());
        has_hung_up_ = !answers;
        for (const auto line : answers ? sys::split(*answers, "\n") : std::vector<std::string_view>{}) {
            if (line.starts_with(token_) && !status_)
                status_ = sys::leading_number(line.substr(token_.size()));
        }
        // After the answer, which the shell writes last. A pipe holds no more than this takes.
        for (int round = 0; round < 16; ++round) {
            const auto bytes = read_available(state_pipe_.get()).value_or("");
            if (bytes.empty()) break;
            if (state_.size() <= largest_shell_state) state_ += bytes;
        }
    }

    void send_next_signal(pid_t bash) {
        // Bash runs its trap for EXIT at once on SIGVTALRM, which nobody's script catches.
        const std::array signals{SIGRTMAX, SIGVTALRM, SIGKILL};
        step_.session.cell.signals->send(bash, signals.at(std::min<std::size_t>(signals_sent_++, 2)));
        next_signal_ = sys::Clock::now() + time_for_each_signal;
    }

    Shell& shell_;
    const StepParts& step_;
    StreamFiles files_;
    sys::Fd input_;
    sys::Fd input_file_;
    std::array<sys::Fd, 2> output_ends_;  ///< Without a writer, the outputs would seem to have ended.
    std::array<sys::Fd, 2> outputs_;      ///< Only to learn when their last writer has gone.
    sys::Fd state_pipe_;

    std::shared_ptr<Process> bash_;  ///< Null until the command is sent.
    std::string token_;
    std::string request_;
    std::size_t sent_ = 0;
    bool has_hung_up_ = false;
    std::string state_;
    std::optional<std::uint64_t> status_;
    std::optional<sys::Clock::time_point> late_output_deadline_;
    std::size_t signals_sent_ = 0;
    sys::Clock::time_point next_signal_;
};

std::unique_ptr<StepWork> Shell::run(const StepParts& step) {
    if (name_.empty()) name_ = sys::random_staging_name();
    return std::make_unique<Work>(*this, step);
}

std::shared_ptr<const ShellState> Shell::state() const {
    if (is_alive() && !is_state_current_)
        throw PolicyError{
            "the shell's variables and functions could not be saved. They may take at most 16 MiB"};
    return state_;
}

void Shell::go_back_to(std::shared_ptr<const ShellState> state, bool may_have_jobs) {
    // Only a new shell is sure to be free of later traps and read-only variables. One that stays keeps its
    // jobs.
    has_other_state_ = has_other_state_ || state->settings != state_->settings;
    const bool can_change =
        may_have_jobs && !state->settings.empty() && read_only_in(*state) == read_only_in(*state_);
    if (!is_waiting() || !is_state_current_ || (has_other_state_ && !can_change)) process_.reset();
    state_ = std::move(state);
    is_state_current_ = files_were_replaced_ = true;
}

std::string Shell::export_state(const CellContext& cell) const {
    const auto scripts = state()->extras + state()->settings;
    return scripts.empty() ? "" : cell.folder.path() + '\0' + scripts;
}

void Shell::import_state(const CellContext& cell, std::string_view exported) {
    const auto folder = exported.substr(0, exported.find('\0'));
    const auto scripts = exported.substr(std::min(folder.size() + 1, exported.size()));
    state_ = std::make_shared<ShellState>(ShellState{
        folder.empty() ? std::string{scripts} : sys::replace_all(scripts, folder, cell.folder.path()), {}});
}

}  // namespace agentbox::cell::session
