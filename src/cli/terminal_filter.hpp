#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace agentbox::cli {

/// Lets through to a terminal only text, and the sequences that colour and draw it. The others can set a
/// title or the clipboard, write files, or make the terminal type an answer that the user's shell would run.
///
/// It passes on a sequence or character only when it is whole, so two streams can share a terminal.
class TerminalFilter {
public:
    /// Whether the program reads the terminal's keys, and so may ask for the mouse and for marked pastes.
    enum class Keys : bool { not_read, read };

    explicit TerminalFilter(Keys keys = Keys::not_read) : keys_{keys} {}

    std::string pass(std::string_view bytes);

    /// Returns the sequences that switch off any modes left on, so that later text is visible.
    std::string finish();

private:
    enum class State : std::uint8_t { text, escape, control_sequence, string };

    void take_byte(unsigned char byte);
    void take_character(char32_t code, std::string_view bytes);
    void take_control(char code);
    void end_escape(char last);
    void end_control_sequence(char last);
    void set_private_modes(std::string_view numbers, bool is_on);
    void set_undo(const std::string& undo, bool is_needed);

    Keys keys_;
    State state_ = State::text;
    std::string character_;  ///< The bytes so far of an unfinished UTF-8 character.
    std::string sequence_;   ///< The bytes so far of an unfinished escape sequence.
    std::string passed_;
    std::map<std::string, bool> undo_sequences_;
};

}  // namespace agentbox::cli
