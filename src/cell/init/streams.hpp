#pragma once

#include <sys/types.h>

#include <array>
#include <list>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/init/read_pacer.hpp"

namespace agentbox::cell {

using StandardStreams = std::array<sys::Fd, 3>;

/// Init's ends of a program's streams, relayed to and from the host.
class Streams {
public:
    explicit Streams(protocol::ChannelFromCell& host, bool has_users = false)
        : host_{host}, has_users_{has_users} {}

    [[nodiscard]] bool has_users() const { return has_users_; }

    // Each returns the program's ends.
    StandardStreams open_pipes();
    StandardStreams open_terminal(protocol::WindowSize size);
    sys::Fd open_input();
    sys::Fd open_side_stream();

    /// The end for reading is init's.
    static sys::Pipe make_output_pipe(bool has_users);

    /// Relays these two as the outputs.
    void replace_outputs(sys::Fd out, sys::Fd err) { outputs_ = {std::move(out), std::move(err)}; }

    /// The same, for pipes that another reads afterwards. `release_to` only closes these.
    void borrow_outputs(sys::Fd out, sys::Fd err) {
        replace_outputs(std::move(out), std::move(err));
        has_borrowed_outputs_ = true;
    }

    /// Whether a thread's descriptor is an output pipe from `make_output_pipe`. Those stay blocking, so that
    /// like files they take a whole write. Node would make them non-blocking, and lose what is unwritten at
    /// process.exit.
    static bool is_output(int proc, pid_t thread, int descriptor);

    /// Whether a message has the key that makes the terminal send SIGINT.
    [[nodiscard]] bool interrupts(const protocol::ToCell& message) const;

    /// The process group that has the terminal's keys, or -1.
    [[nodiscard]] pid_t foreground_group() const;

    /// For a kernel whose terminals send no signals. The terminal must be init's controlling one.
    void send_terminal_signals() { sends_terminal_signals_ = true; }

    void limit(const protocol::Start& start) {
        room_ = {start.most_stdout, start.most_stderr, protocol::unlimited};
    }

    /// Returns false for a message that is not about the streams.
    bool accept(const protocol::ToCell& message);
    void pass_input();

    void watch(sys::PollSet& events);

    /// Relays what a terminal has, and then adds a line of init's own to standard error.
    void post_note(std::string_view line);

    /// Relays what has been written so far.
    void relay_rest();

    /// Closes the inputs, and hands over the outputs, which something may still write to.
    void release_to(std::list<sys::Fd>& orphaned_outputs);

private:
    static constexpr std::size_t side = 2;

    [[nodiscard]] bool is_closed_by_peer(std::string_view action) const;
    std::size_t write_some(const sys::Fd& fd, std::string& unsent) const;
    void add_keys(std::string_view keys);
    void signal_foreground(int signal) const;
    void relay_ready(std::size_t stream);
    std::size_t relay_output(std::size_t stream);
    void relay_waiting_stdout();

    protocol::ChannelFromCell& host_;
    bool has_users_;
    sys::Fd input_;
    std::array<sys::Fd, 3> outputs_;
    std::array<std::uint64_t, 3> room_{};
    std::array<std::string, 3> tails_;  ///< The last bytes past each limit.
    /// Only for stdout. A pause in stderr would let what is printed later overtake it.
    ReadPacer pacer_;
    std::string unsent_input_;
    std::string unsent_reply_;
    bool input_ended_ = false;
    bool has_borrowed_outputs_ = false;
    bool sends_terminal_signals_ = false;
    /// The program's end. Holding it spares a hangup to a program that closes its streams.
    sys::Fd terminal_;
};

}  // namespace agentbox::cell
