#include "cell/init/streams.hpp"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"

namespace agentbox::cell {
namespace {

constexpr char end_of_file_key = '\x04';
/// /dev/stdout opens the pipe again, which any of the cell's users must be allowed to do.
constexpr mode_t mode_for_any_user = 0666;

int resize(int terminal, protocol::WindowSize size) {
    const winsize window{size.rows, size.columns, 0, 0};
    return ::ioctl(terminal, TIOCSWINSZ, &window);
}

}  // namespace

/// Classifies errno after a failed read or write. An unexpected error would lose bytes unseen, so it throws,
/// except on a terminal, which a program can make give any error.
bool Streams::is_closed_by_peer(std::string_view action) const {
    if (errno == EAGAIN || errno == EINTR) return false;
    if (!terminal_ && errno != EPIPE && errno != ECONNRESET && errno != ENOTCONN)
        sys::check(-1, "{}", action);
    return true;
}

/// Writes and removes as much of `unsent` as `fd` takes, and returns the count. With no reader, all is
/// dropped.
std::size_t Streams::write_some(const sys::Fd& fd, std::string& unsent) const {
    if (!fd) unsent.clear();
    if (unsent.empty()) return 0;
    const auto taken = ::write(fd.get(), unsent.data(), unsent.size());
    if (taken < 0 && is_closed_by_peer("pass on the program's input")) unsent.clear();
    if (taken <= 0) return 0;
    unsent.erase(0, taken);
    return taken;
}

sys::Fd Streams::open_input() {
    auto [theirs, ours] = sys::make_pipe();
    input_ = std::move(ours);
    sys::set_nonblocking(input_.get());
    if (has_users_) ::fchmod(input_.get(), mode_for_any_user);
    return std::move(theirs);
}

sys::Pipe Streams::make_output_pipe(bool has_users) {
    auto pipe = sys::make_pipe();
    sys::set_nonblocking(pipe.read.get());
    ::fchmod(pipe.read.get(), S_ISVTX | (has_users ? mode_for_any_user : 0600));  // The bit is for is_output.
    return pipe;
}

StandardStreams Streams::open_pipes() {
    auto [out, err] = std::array{make_output_pipe(has_users_), make_output_pipe(has_users_)};
    replace_outputs(std::move(out.read), std::move(err.read));
    return {open_input(), std::move(out.write), std::move(err.write)};
}

StandardStreams Streams::open_terminal(protocol::WindowSize size) {
    input_ = sys::open_path("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK);
    outputs_[0] = sys::duplicate(input_.get());
    sys::check(::unlockpt(input_.get()) == 0 ? resize(input_.get(), size) : -1, "make a terminal");
    terminal_ = sys::Fd{::ioctl(input_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)};
    if (unsigned number = 0; !terminal_ && errno == ENOTTY && ::ioctl(input_.get(), TIOCGPTN, &number) == 0)
        terminal_ = sys::open_path(sys::format("/dev/pts/{}", number), O_RDWR | O_NOCTTY);  // Under gVisor.
    sys::check(terminal_.get(), "open a terminal");
    if (termios settings{}; ::tcgetattr(terminal_.get(), &settings) == 0) {
        settings.c_iflag |= IUTF8;  // Backspace then erases a whole character.
        ::tcsetattr(terminal_.get(), TCSANOW, &settings);
    }
    return {sys::duplicate(terminal_.get()), sys::duplicate(terminal_.get()),
            sys::duplicate(terminal_.get())};
}

sys::Fd Streams::open_side_stream() {
    auto [ours, theirs] = sys::make_socket_pair();
    sys::set_nonblocking(ours.get());
    outputs_[side] = std::move(ours);
    return std::move(theirs);
}

bool Streams::is_output(int proc, pid_t thread, int descriptor) {
    struct stat status{};
    return ::fstatat(proc, sys::format("{}/fd/{}", thread, descriptor).c_str(), &status, 0) == 0 &&
           S_ISFIFO(status.st_mode) && (status.st_mode & S_ISVTX) != 0;
}

bool Streams::interrupts(const protocol::ToCell& message) const {
    const auto* input = std::get_if<protocol::Input>(&message);
    termios settings{};
    return input != nullptr && terminal_ && ::tcgetattr(terminal_.get(), &settings) == 0 &&
           (settings.c_lflag & ISIG) != 0 &&
           input->bytes.find(static_cast<char>(settings.c_cc[VINTR])) != std::string_view::npos;
}

pid_t Streams::foreground_group() const {
    return ::tcgetpgrp(terminal_.get());
}

void Streams::signal_foreground(int signal) const {
    if (const pid_t group = foreground_group(); group > 1) ::kill(-group, signal);
}

void Streams::add_keys(std::string_view keys) {
    termios settings{};
    if (!sends_terminal_signals_ || ::tcgetattr(terminal_.get(), &settings) != 0 ||
        (settings.c_lflag & ISIG) == 0) {
        unsent_input_ += keys;
        return;
    }
    const auto signal_of = [&](cc_t key) {
        if (key == _POSIX_VDISABLE) return 0;
        if (key == settings.c_cc[VINTR]) return SIGINT;
        if (key == settings.c_cc[VQUIT]) return SIGQUIT;
        return key == settings.c_cc[VSUSP] ? SIGTSTP : 0;
    };
    for (const char key : keys) {
        if (const int signal = signal_of(static_cast<cc_t>(key))) {
            signal_foreground(signal);
            host_.post(protocol::InputTaken{1});
        } else {
            unsent_input_ += key;
        }
    }
}

bool Streams::accept(const protocol::ToCell& message) {
    if (const auto* input = std::get_if<protocol::Input>(&message)) {
        add_keys(input->bytes);
    } else if (const auto* reply = std::get_if<protocol::Reply>(&message)) {
        unsent_reply_ += reply->bytes;
    } else if (const auto* size = std::get_if<protocol::WindowSize>(&message)) {
        if (terminal_) resize(outputs_[0].get(), *size);
        if (sends_terminal_signals_) signal_foreground(SIGWINCH);
    } else if (std::holds_alternative<protocol::InputEnd>(message)) {
        input_ended_ = true;
        if (terminal_) unsent_input_.append(2, end_of_file_key);  // The first may only end a line.
    } else {
        return false;
    }
    pacer_.reset();  // The host may be waiting for an answer.
    return true;
}

void Streams::pass_input() {
    write_some(outputs_[side], unsent_reply_);
    const auto taken = write_some(input_, unsent_input_);
    if (taken > 0 && !input_ended_) host_.post(protocol::InputTaken{static_cast<std::uint32_t>(taken)});
    if (input_ended_ && unsent_input_.empty()) input_.close();
}

void Streams::watch(sys::PollSet& events) {
    if (!unsent_input_.empty()) events.watch(input_.get(), POLLOUT, [this] { pass_input(); });
    if (!unsent_reply_.empty()) events.watch(outputs_[side].get(), POLLOUT, [this] { pass_input(); });
    if (host_.unsent() > 0) return;
    const auto pause_end = pacer_.pause_end();
    const bool is_paused = pause_end && sys::Clock::now() < *pause_end;
    if (is_paused) events.wake_at(pause_end);
    for (const std::size_t stream : {0, 1, 2}) {
        if (is_paused && stream == 0) continue;
        events.watch(outputs_.at(stream).get(), POLLIN, [this, stream] { relay_ready(stream); });
    }
}

void Streams::relay_ready(std::size_t stream) {
    if (stream == 0) {
        if (const auto count = relay_output(0)) pacer_.note_read(outputs_[0].get(), count, sys::Clock::now());
        return;
    }
    if (pacer_.pause_end()) relay_output(0);  // What the pause held back comes first.
    pacer_.reset();
    relay_output(stream);
}

std::size_t Streams::relay_output(std::size_t stream) {
    sys::Fd& source = outputs_.at(stream);
    if (!source) return 0;
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto count = ::read(source.get(), buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && is_closed_by_peer("read the program's output"))) source.close();
    if (count <= 0) return 0;
    const std::string_view wanted{buffer.data(), std::min<std::uint64_t>(count, room_.at(stream))};
    room_.at(stream) -= wanted.size();
    protocol::add_to_tail(tails_.at(stream), {buffer.data() + wanted.size(), buffer.data() + count});
    if (stream == side) {
        relay_waiting_stdout();  // What was printed before a display must reach the host before it.
        host_.post(protocol::Report{wanted});
    }
    if (stream != side && !wanted.empty()) host_.post(protocol::Output{stream == 1, wanted});
    return count;
}

void Streams::relay_waiting_stdout() {
    constexpr int most_reads = 32;  // Another process may keep writing.
    for (int reads = 0; reads < most_reads && relay_output(0) > 0; ++reads) {
    }
}

void Streams::post_note(std::string_view line) {
    relay_waiting_stdout();
    host_.post(protocol::Output{true, line});
}

/// Reads only about a buffer's worth, since in a session a background process may keep writing for ever.
void Streams::relay_rest() {
    constexpr int most_in_a_socket = 1 << 20;
    for (const std::size_t stream : {0, 1, 2}) {
        if (relay_output(stream) == 0) continue;
        std::int64_t left = std::max(::fcntl(outputs_.at(stream).get(), F_GETPIPE_SZ), most_in_a_socket);
        for (std::size_t count = 1; count > 0 && left > 0; left -= static_cast<std::int64_t>(count)) {
            host_.flush();
            count = relay_output(stream);
        }
    }
    for (const std::size_t stream : {0, 1}) {
        if (!tails_.at(stream).empty()) host_.post(protocol::Output{stream == 1, tails_.at(stream)});
    }
}

void Streams::release_to(std::list<sys::Fd>& orphaned_outputs) {
    input_.close();
    terminal_.close();
    outputs_[side].close();
    for (auto& output : outputs_) {
        if (has_borrowed_outputs_) output.close();
        if (output) orphaned_outputs.push_back(std::move(output));
    }
}

}  // namespace agentbox::cell
