#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <string_view>

#include <agentbox/job.hpp>

#include "cli/terminal_filter.hpp"

namespace agentbox::cli {

/// The terminal on this process's standard input and output. While it is taken it is in raw mode, so that
/// every key can go to a program's terminal.
class UserTerminal {
public:
    UserTerminal() = default;
    ~UserTerminal() { release(); }
    UserTerminal(const UserTerminal&) = delete;
    UserTerminal(UserTerminal&&) = delete;
    UserTerminal& operator=(const UserTerminal&) = delete;
    UserTerminal& operator=(UserTerminal&&) = delete;

    static Terminal size();
    /// False while the user's shell, or another job, has the keys.
    static bool is_in_foreground();

    /// Call it again after this process was stopped, since the user's shell will have set its own modes.
    void take();
    /// Puts back the user's settings, and switches off the modes that the program has left on.
    void release();
    [[nodiscard]] bool is_taken() const { return before_.has_value(); }

    /// Writes a program's output, through the filter.
    void show(std::string_view bytes) { write(filter_.pass(bytes)); }
    [[nodiscard]] bool is_full_screen() const { return filter_.is_full_screen(); }

    /// Call it when standard input is readable.
    std::string read_keys();
    std::string take_answers() { return queries_.take_answers(); }

    [[nodiscard]] bool has_closed() const { return has_closed_; }
    /// Why a write failed, if one did.
    [[nodiscard]] const std::string& failure() const { return failure_; }

private:
    void write(std::string_view bytes);
    void discard_late_answers();

    TerminalQueries queries_;
    TerminalFilter filter_{queries_};
    std::optional<termios> before_;
    bool has_closed_ = false;
    std::string failure_;
};

}  // namespace agentbox::cli
