#include "model/result/terminal_text.hpp"

#include <algorithm>
#include <deque>

#include "base/sys/text.hpp"
#include "model/result/shortening.hpp"

namespace agentbox::results {
namespace {

constexpr char escape_byte = '\x1B';

bool is_control_byte(char byte) {
    return (static_cast<unsigned char>(byte) < ' ' && byte != '\t') || byte == '\x7F';
}

/// Lines that can still be redrawn. Text that starts at the left edge replaces its whole line.
class Screen {
public:
    void write(std::string_view text) {
        if (is_at_left_edge_) erase_line();
        is_at_left_edge_ = false;
        lines_[row_] += text;
    }

    void line_feed() {
        if (++row_ == lines_.size()) lines_.emplace_back();
        if (lines_.size() > height) scroll();
        is_at_left_edge_ = true;
    }

    void carriage_return() { is_at_left_edge_ = true; }

    void backspace() {
        std::string& line = lines_[row_];
        if (is_at_left_edge_ || line.empty()) return;
        while (line.size() > 1 && !starts_a_character(line.back())) line.pop_back();
        line.pop_back();
    }

    /// Acts on ESC [ `arguments` `command`. Only those that redraw matter.
    void control(std::string_view arguments, char command) {
        const auto number = sys::leading_number(arguments).value_or(0);
        if (command == 'A' || command == 'F')
            row_ -= std::min<std::size_t>(row_, std::max<std::size_t>(number, 1));
        if (command == 'A' || command == 'F' || (command == 'G' && number <= 1)) carriage_return();
        if (command == 'K' && (number == 2 || is_at_left_edge_)) erase_line();
    }

    std::string take_text() {
        while (!lines_.empty()) scroll();
        const auto last = scrolled_.find_last_not_of(" \n");
        scrolled_.resize(last == std::string::npos ? 0 : scrolled_.find('\n', last));
        return std::move(scrolled_);
    }

private:
    static constexpr std::size_t height = 50;

    void erase_line() { lines_[row_].clear(); }

    void scroll() {
        scrolled_ += lines_.front();
        scrolled_ += '\n';
        lines_.pop_front();
        row_ -= std::min<std::size_t>(row_, 1);
    }

    std::string scrolled_;
    std::deque<std::string> lines_{""};
    std::size_t row_ = 0;
    bool is_at_left_edge_ = true;
};

std::size_t count_between(std::string_view text, char least, char most) {
    return std::ranges::find_if(text, [&](char byte) { return byte < least || byte > most; }) - text.begin();
}

/// `text` is what follows an ESC. Returns the length of the sequence.
std::size_t take_escape_sequence(std::string_view text, Screen& screen) {
    if (text.starts_with(']')) {  // A title or a link's address. It ends at BEL, or at another sequence.
        const auto end = std::min(text.find_first_of("\a\x1B\n"), text.size());
        return end + (text.substr(end).starts_with('\a') ? 1 : 0);
    }
    const bool is_command = text.starts_with('[');
    const auto end = is_command ? 1 + count_between(text.substr(1), ' ', '?') : count_between(text, ' ', '/');
    if (count_between(text.substr(end, 1), '0', '~') == 0) return end;
    if (is_command) screen.control(text.substr(1, end - 1), text[end]);
    return end + 1;
}

}  // namespace

std::string terminal_text(std::string_view bytes) {
    const auto valid = sys::to_valid_utf8(bytes);
    Screen screen;
    for (std::string_view rest = valid; !rest.empty();) {
        const std::size_t plain = std::ranges::find_if(rest, is_control_byte) - rest.begin();
        const auto piece = rest.substr(0, std::max<std::size_t>(plain, 1));
        rest.remove_prefix(piece.size());
        if (plain > 0) {
            screen.write(piece);
        } else if (piece[0] == '\n') {
            screen.line_feed();
        } else if (piece[0] == '\r') {
            screen.carriage_return();
        } else if (piece[0] == '\b') {
            screen.backspace();
        } else if (piece[0] == escape_byte) {
            rest.remove_prefix(take_escape_sequence(rest, screen));
        } else if (piece[0] != '\a') {
            screen.write("\\x" + sys::to_hex(piece));
        }
    }
    return screen.take_text();
}

}  // namespace agentbox::results
