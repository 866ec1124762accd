#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "cli/terminal_queries.hpp"

namespace agentbox::cli {

/// Lets through to a terminal only text, and the sequences that colour and draw it. The others can set a
/// title or the clipboard, write files, or make the terminal type an answer that the user's shell would run.
///
/// It passes on a sequence or character only when it is whole, so two streams can share a terminal.
class TerminalFilter {
public:
    TerminalFilter() = default;

    /// For a program that reads the terminal's keys, and so may ask for the mouse, marked pastes and answers.
    /// The user's shell has the terminal until `enter`, and after `finish`. Meanwhile the program's modes,
    /// and what it draws on the other screen, are held back.
    explicit TerminalFilter(TerminalQueries& queries) : queries_{&queries}, is_in_background_{true} {}

    /// Returns what was held back.
    std::string enter();

    std::string pass(std::string_view bytes);

    /// Returns the sequences that switch off any modes left on, so that later text is visible.
    std::string finish();

    /// Whether a line of other text would spoil what the program has drawn.
    [[nodiscard]] bool is_full_screen() const;

private:
    enum class State : std::uint8_t { text, escape, control_sequence, string };

    void take_byte(unsigned char byte);
    void take_character(char32_t code, std::string_view bytes);
    void take_control(char code);
    void end_escape(char last);
    void end_control_sequence(char last);
    void set_private_modes(std::string_view numbers, bool is_on);
    void pass_private_mode(int mode, bool is_on);
    bool try_query(char last);
    [[nodiscard]] bool is_on_other_screen() const;
    void set_undo(const std::string& undo, bool is_needed);

    TerminalQueries* queries_ = nullptr;
    bool is_in_background_ = false;
    State state_ = State::text;
    std::string character_;  ///< The bytes so far of an unfinished UTF-8 character.
    std::string sequence_;   ///< The bytes so far of an unfinished escape sequence.
    std::string passed_;
    std::string held_back_;
    std::set<int> changed_modes_;  ///< The private modes that the program has turned from their defaults.
    std::map<std::string, bool> undo_sequences_;
};

}  // namespace agentbox::cli
