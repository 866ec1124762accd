#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace agentbox::cli {

/// The two questions that an interactive program may ask its terminal. Line editors wait for their answers.
///
/// The user's terminal says where the cursor is. That answer has only numbers, and is counted so that it
/// cannot be left for the user's shell. What kind of terminal it is, the command says itself.
class TerminalQueries {
public:
    /// Returns whether the question may go on to the terminal.
    bool try_ask_position();
    void ask_kind();

    /// Finds the terminal's answers among the keys.
    void note_input(std::string_view bytes);
    [[nodiscard]] bool awaits_terminal() const { return unanswered_ > 0; }

    /// The command's own answers. They wait for the terminal's, since programs go by the order.
    std::string take_answers();

private:
    enum class Input : std::uint8_t { keys, escape, numbers };

    Input input_ = Input::keys;
    int unanswered_ = 0;
    std::string answers_;
};

}  // namespace agentbox::cli
