#pragma once

#include <unistd.h>

#include <atomic>
#include <optional>
#include <string_view>
#include <thread>

#include <agentbox/call.hpp>

#include "cli/terminal_filter.hpp"

namespace agentbox::cli {

/// Writes all the bytes. Returns false on a signal, or if the terminal has closed. A pipe with no reader
/// raises SIGPIPE. Bytes for a terminal go through a TerminalFilter.
bool write_to(int fd, std::string_view bytes);

/// The same, for bytes that have been filtered already.
bool write_unfiltered(int fd, std::string_view bytes);

/// Passes on one of a program's streams, a piece at a time.
class OutputStream {
public:
    explicit OutputStream(int fd);

    /// Leaves a terminal in its usual modes.
    ~OutputStream();
    OutputStream(const OutputStream&) = delete;
    OutputStream(OutputStream&&) = delete;
    OutputStream& operator=(const OutputStream&) = delete;
    OutputStream& operator=(OutputStream&&) = delete;

    [[nodiscard]] OutputCallback callback();

    /// Why a write failed, such as a full disk. This is not thrown, so that the program's files can still be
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

/// Prints one line on standard error, and ignores a failure to do so.
void note(std::string_view text);

/// If standard input is a regular file that a job can hold, moves the rest of it to the job, so that the
/// program gets a file too. Otherwise the job's input stays open, for an InputForwarder.
void take_input_if_a_file(Job& job);

/// Forwards standard input to a call, on a thread of its own. If the input cannot be read, the call is
/// cancelled, since the program would mistake a part of its input for the whole.
class InputForwarder {
public:
    explicit InputForwarder(Call& call);
    ~InputForwarder();
    InputForwarder(const InputForwarder&) = delete;
    InputForwarder(InputForwarder&&) = delete;
    InputForwarder& operator=(const InputForwarder&) = delete;
    InputForwarder& operator=(InputForwarder&&) = delete;

    /// Empty unless the input could not be read.
    [[nodiscard]] std::string failure() const;

private:
    void forward();

    Call& call_;
    std::atomic<int> error_ = 0;
    int stop_;
    std::thread thread_;
};

/// Opens /dev/null in place of any standard stream that is closed, so that no other file takes its number.
void fill_closed_streams();

}  // namespace agentbox::cli
