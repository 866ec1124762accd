#include "cli/terminal_filter.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace agentbox::cli {
namespace {

constexpr char escape = '\x1b';
constexpr std::string_view replacement = "\xEF\xBF\xBD";
constexpr std::size_t longest_sequence = 256;
constexpr std::size_t most_held_back = std::size_t{1} << 20U;

// DEC's private modes: cursor keys, origin, wrapping, the cursor, other screens, and drawing a frame at once.
constexpr std::array drawing_modes{1, 6, 7, 12, 25, 47, 1047, 1049, 2026};
constexpr std::array other_screens{47, 1047, 1049};
constexpr std::array modes_on_by_default{7, 25};
// The terminal answers these only when the user clicks or pastes.
constexpr std::array input_modes{1000, 1002, 1003, 1006, 2004};

bool is_one_of(char letter, std::string_view letters) {
    return letters.find(letter) != std::string_view::npos;
}

bool has_only(std::string_view text, std::string_view letters) {
    return text.find_first_not_of(letters) == std::string_view::npos;
}

/// 0 for a byte that starts no character.
std::size_t length_of_character(unsigned char first) {
    if (first < 0x80) return 1;
    if (first < 0xC2 || first > 0xF4) return 0;
    return 2 + static_cast<std::size_t>(first >= 0xE0) + static_cast<std::size_t>(first >= 0xF0);
}

int number_in(std::string_view digits) {
    int number = 0;
    return std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc{} ? number
                                                                                                   : -1;
}

}  // namespace

std::string TerminalFilter::pass(std::string_view bytes) {
    for (const char byte : bytes) {
        const auto passed_before = passed_.size();
        take_byte(static_cast<unsigned char>(byte));
        if (!is_in_background_) continue;
        if (!is_on_other_screen() || held_back_.size() > most_held_back) held_back_.clear();
        if (!is_on_other_screen()) continue;
        held_back_.append(passed_, passed_before);
        passed_.resize(passed_before);
    }
    return std::exchange(passed_, {});
}

std::string TerminalFilter::enter() {
    if (!std::exchange(is_in_background_, false)) return {};
    for (const int mode : changed_modes_)
        pass_private_mode(mode, std::ranges::count(modes_on_by_default, mode) == 0);
    return std::exchange(passed_, {}) + std::exchange(held_back_, {});
}

bool TerminalFilter::is_on_other_screen() const {
    return std::ranges::any_of(other_screens, [this](int mode) { return changed_modes_.contains(mode); });
}

/// top and Ink draw on the usual screen, but they take the cursor keys or hide the cursor.
bool TerminalFilter::is_full_screen() const {
    return is_on_other_screen() || changed_modes_.contains(1) || changed_modes_.contains(25);
}

std::string TerminalFilter::finish() {
    std::string undo;
    // The other screen is left first, since that brings back the colours that were saved with it.
    if (std::exchange(undo_sequences_["\x1b[?1049l"], false)) undo = "\x1b[?1049l";
    for (const auto& [sequence, is_needed] : undo_sequences_) undo += is_needed ? sequence : "";
    undo_sequences_.clear();
    is_in_background_ = queries_ != nullptr;
    return undo;
}

/// Bytes that are not UTF-8 never pass, since a terminal may take those from 0x80 to 0x9F for controls.
void TerminalFilter::take_byte(unsigned char byte) {
    if (!character_.empty() && (byte & 0xC0U) != 0x80U) {
        character_.clear();
        take_character(0xFFFD, replacement);
    }
    character_ += static_cast<char>(byte);
    const auto length = length_of_character(character_.front());
    if (character_.size() < length) return;
    char32_t code = static_cast<unsigned char>(character_.front()) & (length == 1 ? 0x7FU : 0x7FU >> length);
    for (const unsigned char next : std::string_view{character_}.substr(1))
        code = (code << 6U) | (next & 0x3FU);
    constexpr std::array<char32_t, 5> least{0x110000, 0, 0x80, 0x800, 0x10000};
    const bool is_valid = code >= least.at(length) && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    take_character(is_valid ? code : 0xFFFD, is_valid ? character_ : replacement);
    character_.clear();
}

void TerminalFilter::take_character(char32_t code, std::string_view bytes) {
    if (code < 0x20) return take_control(static_cast<char>(code));
    if (code == 0x7F) return;
    if (code >= 0x80 && code < 0xA0) {  // A C1 control is short for ESC and a letter.
        take_control(escape);
        return end_escape(static_cast<char>(code - 0x40));
    }
    if (state_ == State::string) return;
    if (state_ == State::text || code >= 0x80) {
        state_ = State::text;
        passed_ += bytes;
    } else if (code < (state_ == State::escape ? 0x30U : 0x40U)) {
        if (sequence_.size() <= longest_sequence) sequence_ += static_cast<char>(code);
    } else if (state_ == State::escape) {
        end_escape(static_cast<char>(code));
    } else {
        end_control_sequence(static_cast<char>(code));
    }
}

void TerminalFilter::take_control(char code) {
    if (code == escape) {
        state_ = State::escape;
        sequence_.clear();
        return;
    }
    // A line's end also ends a string, so that a stray introducer does not swallow all later output.
    const bool was_in_string = state_ == State::string;
    if (is_one_of(code, "\x18\x1a\n") || (was_in_string && code == '\a')) state_ = State::text;
    if (was_in_string ? code != '\n' : !is_one_of(code, "\a\b\t\n\v\f\r\x0e\x0f")) return;
    if (code == '\x0e' || code == '\x0f') set_undo("\x0f", code == '\x0e');
    passed_ += code;
}

void TerminalFilter::end_escape(char last) {
    state_ = State::text;
    const bool chooses_letters = (sequence_ == "(" || sequence_ == ")") && is_one_of(last, "0AB");
    if (chooses_letters || (sequence_.empty() && is_one_of(last, "78DEHM=>"))) {
        passed_.append("\x1b").append(sequence_) += last;
        if (sequence_ == "(") set_undo("\x1b(B", last != 'B');
        if (last == '=' || last == '>') set_undo("\x1b>", last == '=');
    } else if (sequence_.empty() && last == 'c' && queries_ != nullptr) {
        passed_ += "\x1b[m\x1b[H\x1b[2J";  // Node's programs clear the screen with a full reset.
    } else if (sequence_.empty() && last == '[') {
        state_ = State::control_sequence;
    } else if (sequence_.empty() && is_one_of(last, "]PX^_k")) {
        state_ = State::string;
    }
}

void TerminalFilter::end_control_sequence(char last) {
    state_ = State::text;
    const std::string_view given = sequence_;
    if (given.size() > longest_sequence) return;
    const bool sets_mode = last == 'h' || last == 'l';
    if (sets_mode && given.starts_with('?') && has_only(given.substr(1), "0123456789;"))
        return set_private_modes(given.substr(1), last == 'h');

    if (last == 'n' || last == 'c') {
        if (!try_query(last)) return;
    } else if (last == 'm' && has_only(given, "0123456789;:")) {
        set_undo("\x1b[m", !has_only(given, "0"));
    } else if (last == 'r' && has_only(given, "0123456789;")) {
        // Resetting the margins moves the cursor, so it is saved and restored.
        set_undo("\0337\033[r\0338", !given.empty());
    } else if (last == 'q' && given.size() == 2 && given[1] == ' ' && is_one_of(given[0], "0123456")) {
        set_undo("\x1b[0 q", given[0] != '0');
    } else if (sets_mode && given == "4") {
        set_undo("\x1b[4l", last == 'h');
    } else {
        const bool places = is_one_of(last, "Hf") && has_only(given, "0123456789;");
        const bool draws = is_one_of(last, "@ABCDEFGIKLMPSTXZ`abdegsu") && has_only(given, "0123456789") &&
                           given.size() <= 4;
        // 3 would erase the scrollback.
        const bool erases = last == 'J' && given.size() <= 1 && has_only(given, "012");
        if (!places && !draws && !erases) return;
    }
    passed_.append("\x1b[").append(given) += last;
}

/// Returns whether the query goes on to the terminal.
bool TerminalFilter::try_query(char last) {
    if (queries_ == nullptr) return false;
    if (last == 'c' && (sequence_.empty() || sequence_ == "0")) queries_->ask_kind();
    return last == 'n' && sequence_ == "6" && !is_in_background_ && queries_->try_ask_position();
}

void TerminalFilter::set_private_modes(std::string_view numbers, bool is_on) {
    while (!numbers.empty()) {
        const auto end = std::min(numbers.find(';'), numbers.size());
        const int mode = number_in(numbers.substr(0, end));
        numbers.remove_prefix(std::min(end + 1, numbers.size()));
        const auto is_in = [&](const auto& modes) { return std::ranges::count(modes, mode) > 0; };
        if (!is_in(drawing_modes) && !(queries_ != nullptr && is_in(input_modes))) continue;
        changed_modes_.erase(mode);
        if (is_on != is_in(modes_on_by_default)) changed_modes_.insert(mode);
        if (!is_in_background_) pass_private_mode(mode, is_on);
    }
}

void TerminalFilter::pass_private_mode(int mode, bool is_on) {
    const auto setting = [&](bool on) { return "\x1b[?" + std::to_string(mode) + (on ? 'h' : 'l'); };
    const bool is_on_by_default = std::ranges::count(modes_on_by_default, mode) > 0;
    passed_ += setting(is_on);
    set_undo(setting(is_on_by_default), is_on != is_on_by_default);
}

void TerminalFilter::set_undo(const std::string& undo, bool is_needed) {
    undo_sequences_[undo] = is_needed;
}

}  // namespace agentbox::cli
