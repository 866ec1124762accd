#include "cli/terminal_queries.hpp"

#include <utility>

namespace agentbox::cli {
namespace {

constexpr int most_open_queries = 8;
constexpr std::string_view plain_vt100 = "\x1b[?1;2c";

}  // namespace

bool TerminalQueries::try_ask_position() {
    if (unanswered_ == most_open_queries) return false;
    ++unanswered_;
    return true;
}

void TerminalQueries::ask_kind() {
    if (answers_.size() < most_open_queries * plain_vt100.size()) answers_ += plain_vt100;
}

void TerminalQueries::note_input(std::string_view bytes) {
    for (const char byte : bytes) {
        if (input_ == Input::numbers && byte == 'R' && unanswered_ > 0) --unanswered_;
        const bool is_number = byte == ';' || (byte >= '0' && byte <= '9');
        if (byte == '\x1b') {
            input_ = Input::escape;
        } else if (input_ == Input::escape && byte == '[') {
            input_ = Input::numbers;
        } else if (input_ != Input::numbers || !is_number) {
            input_ = Input::keys;
        }
    }
}

std::string TerminalQueries::take_answers() {
    return awaits_terminal() ? "" : std::exchange(answers_, {});
}

}  // namespace agentbox::cli
