#pragma once

#include <unistd.h>

#include <atomic>
#include <string_view>
#include <thread>

#include <agentbox/call.hpp>

namespace agentbox::cli {

/// Writes all of it, or returns false on a signal. If the reader has gone, SIGPIPE ends this process, and the
/// cell with it.
bool write_to(int fd, std::string_view bytes);

/// Writes a value's table or its JSON to standard output.
template <class Value>
void print(const Value& value, bool as_json) {
    write_to(STDOUT_FILENO, as_json ? value.to_json() + "\n" : value.to_text());
}

/// One line on standard error.
void note(std::string_view text);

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

    void throw_if_failed() const;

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
