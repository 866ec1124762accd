#pragma once

#include <optional>

#include "base/protocol/input_file.hpp"
#include "base/sys/immovable.hpp"
#include "cell/files/file_transfer.hpp"
#include "cell/init/cell_context.hpp"
#include "cell/init/streams.hpp"

namespace agentbox::cell {

/// Sets HOME and USER for the account, unless the environment has them.
void add_account_variables(std::vector<std::string>& environment, const protocol::Account& account);

/// Init's side of the protocol in cell_messages.hpp, on one socket: it receives the files and the Start,
/// relays streams and signals while the program runs, and then sends the Exit and the files.
///
/// A single call, a session and each step of a session have one each. They differ only in the private virtual
/// functions, which say how the program is started, how its end is noticed, and what is killed and returned.
class Supervisor {
public:
    Supervisor(const CellContext& cell, protocol::ChannelFromCell& host) : cell_{cell}, host_{host} {}
    virtual ~Supervisor() = default;
    AGENTBOX_IMMOVABLE(Supervisor);

    /// The event loop, for the supervisor of a whole cell. However it ends, every other process is killed.
    void run();

    // A step shares its session's loop, which calls these. None of them waits for the host.

    void watch(sys::PollSet& events);
    /// Acts on the last events. Returns false once all has been sent.
    bool advance();
    /// Reports the end of a program whose processes have been killed already.
    void end_as(protocol::Exit::Ending ending);

protected:
    [[nodiscard]] const CellContext& cell() const { return cell_; }
    [[nodiscard]] const protocol::Start& start() const { return start_; }
    [[nodiscard]] Streams& streams() { return streams_; }
    [[nodiscard]] bool is_stopping() const { return phase_ == Phase::stopping; }
    /// The program's stdin, if the host sent it whole. Otherwise it is empty, and input is a stream.
    sys::Fd take_input_file() { return input_maker_ ? input_maker_->finish() : std::move(input_file_); }
    /// Who is to own the files that init makes for the program. Empty where that is init's own user.
    [[nodiscard]] std::optional<FileOwner> owner() const;
    void finish(protocol::Exit exit);
    /// Adds to the Start what only init knows.
    virtual void complete(protocol::Start& start) const;

private:
    enum class Phase : std::uint8_t { receiving, running, stopping, sending, done };

    /// Takes a spare's late folders.
    virtual void attach_folders(const protocol::Build& build);
    /// Called after the Start, before the program's clock runs.
    virtual void prepare() = 0;
    virtual void launch() = 0;
    virtual void watch_program(sys::PollSet& events) = 0;
    /// Handles a message other than Signal and Stop. Returns false if it is not expected.
    virtual bool accept(const protocol::ToCell& message);
    /// The process that the host's signals go to, or 0.
    [[nodiscard]] virtual pid_t signal_target() const { return 0; }
    virtual void send_signal(int number);
    /// Whether no earlier program of the cell may still be at work.
    [[nodiscard]] virtual bool starts_alone() const { return true; }
    /// Called after each turn of the loop. Returns the program's exit once it has ended, or has been stopped.
    virtual std::optional<protocol::Exit> poll_exit() = 0;
    /// Kills what must not outlive the program, and posts its last output and violations. Returns the
    /// completed Exit, or a Failure.
    virtual protocol::FromCell clean_up(protocol::Exit exit) = 0;
    virtual Listing files_to_return() = 0;
    /// Called after an error. Returns whether the cell can go on without this program.
    virtual bool try_abandon() { return false; }

    template <class Action>
    void or_fail(Action action);
    [[nodiscard]] bool is_running() const { return phase_ == Phase::running || phase_ == Phase::stopping; }
    void read_host();
    void receive(protocol::ToCell message);
    void begin(protocol::Start start);
    void stop();
    [[nodiscard]] bool awaits_write_back() const;
    void advance_phase();

    const CellContext& cell_;
    protocol::ChannelFromCell& host_;
    Phase phase_ = Phase::receiving;
    bool host_has_gone_ = false;
    FileReceiver receiver_{cell_.folder};
    sys::Fd input_file_;
    std::optional<protocol::InputFileMaker> input_maker_;
    std::optional<protocol::Account> account_ = cell_.plan.usual_account();
    protocol::Start start_;
    std::uint64_t write_back_round_ = 0;
    sys::Clock::time_point began_;
    Streams streams_{host_, cell_.plan.users.has_value()};
    std::optional<FileSender> sender_;
};

}  // namespace agentbox::cell
