#pragma once

#include <unistd.h>

#include <atomic>
#include <optional>
#include <string_view>
#include <thread>

#include <agentbox/call.hpp>

#include "cli/terminal_filter.hpp"

namespace agentbox::cli {

/// Writes all of it, or returns false on a signal or if the terminal has closed. If a pipe's reader has gone,
/// there is a SIGPIPE. A terminal gets only what a TerminalFilter passes.
bool write_to(int fd, std::string_view bytes);

/// Passes on one of a program's streams, a piece at a time.
class OutputStream {
public:
    explicit OutputStream(int fd, TerminalFilter::Keys keys = TerminalFilter::Keys::not_read);
    OutputStream(const OutputStream&) = delete;
    OutputStream& operator=(const OutputStream&) = delete;
    OutputStream(OutputStream&&) = delete;
    OutputStream& operator=(OutputStream&&) = delete;

    /// Leaves a terminal in its usual modes.
    ~OutputStream();

    [[nodiscard]] OutputCallback callback();

    /// Why it could not be written, such as a full disk. It is not thrown, so the program's files can be
    /// saved.
    [[nodiscard]] const std::string& failure() const { return failure_; }

private:
    void write(std::string_view bytes);

    int fd_;
    std::optional<TerminalFilter> filter_;
    bool is_open_ = true;
    std::string failure_;
};

/// Writes a value's table or its JSON to standard output.
template <class Value>
void print(const Value& value, bool as_json) {
    write_to(STDOUT_FILENO, as_json ? value.to_json() + "\n" : value.to_text());
}

/// One line on standard error. If it cannot be written, the command goes on.
void note(std::string_view text);

/// If standard input is a regular file that a job can hold, moves the rest of it to the job, so that the
/// program gets a file too. Otherwise the job's input stays open, for an InputPump.
void take_input_if_a_file(Job& job);

/// Passes standard input to a call for as long as this lives. If it cannot be read, the call is cancelled,
/// since the program would take a part of its input for the whole.
class InputPump {
public:
    explicit InputPump(Call& call);
    InputPump(const InputPump&) = delete;
    InputPump& operator=(const InputPump&) = delete;
    InputPump(InputPump&&) = delete;
    InputPump& operator=(InputPump&&) = delete;
    ~InputPump();

    /// Empty unless the input could not be read.
    [[nodiscard]] std::string failure() const;

private:
    void pump();

    Call& call_;
    std::atomic<int> error_ = 0;
    int stop_;
    std::thread thread_;
};

/// Opens /dev/null in place of any standard stream that is closed, so that no other file takes its number.
void fill_closed_streams();

}  // namespace agentbox::cli
