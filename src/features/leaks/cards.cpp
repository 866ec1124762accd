#include "features/leaks/cards.hpp"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include <re2/re2.h>

namespace agentbox::egress {
namespace {

constexpr std::size_t context_before = 64;

// A text is a list of cards if the numbers that pass Luhn's check outnumber the rest by these margins. A test
// that gives ordinary ids more chances to pass has a larger margin.
constexpr long lead_over_long_numbers = 2;
constexpr long lead_over_lookalikes = 4;
constexpr long lead_in_any_stretch = 8;

bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

bool is_capital(char letter) {
    return letter >= 'A' && letter <= 'Z';
}

bool is_small(char letter) {
    return letter >= 'a' && letter <= 'z';
}

bool is_hex(char letter) {
    return is_digit(letter) || (letter >= 'a' && letter <= 'f') || (letter >= 'A' && letter <= 'F');
}

std::string_view last_bytes(std::string_view text, std::size_t count) {
    return text.substr(text.size() - std::min(text.size(), count));
}

bool has(std::string_view text, const RE2& expression) {
    return RE2::PartialMatch({text.data(), text.size()}, expression);
}

/// Splits text into lower-case words, with a space on each side: "payment_cardNo2" becomes " payment card no
/// ".
std::string words_of(std::string_view text) {
    std::string words = " ";
    char previous = ' ';
    for (const char letter : text) {
        const bool goes_on = is_small(letter) || (is_capital(letter) && !is_small(previous));
        if (!goes_on && words.back() != ' ') words += ' ';
        if (is_small(letter)) words += letter;
        if (is_capital(letter)) words += static_cast<char>(letter - 'A' + 'a');
        previous = letter;
    }
    return words.back() == ' ' ? words : words + ' ';
}

/// A match of the pattern, and the text around it.
struct CardCandidate {
    CardCandidate(std::string_view text, const Match& match)
        : before{last_bytes(text.substr(0, match.begin), context_before)},
          number{text.substr(match.begin, match.end - match.begin)},
          after{text.substr(match.end, context_after)} {}

    // These add a letter where the context was cut, so that part of a word or a date is not mistaken for a
    // whole one.
    [[nodiscard]] std::string text_before(std::size_t size) const {
        return (before.size() < size ? "" : "x") + std::string{last_bytes(before, size)};
    }
    [[nodiscard]] std::string text_after() const {
        return std::string{after} + (after.size() < context_after ? "" : "x");
    }

    [[nodiscard]] bool is_grouped() const { return !std::ranges::all_of(number, is_digit); }

    /// Whether the match is only part of a longer number, a fraction, a row of digit groups or a hash.
    [[nodiscard]] bool is_a_part() const {
        static const RE2 goes_back{R"((?:\d\.?|\d{4}[ -])$)", RE2::Latin1};
        static const RE2 goes_on{R"(^(?:\d|[ -]\d{4}))", RE2::Latin1};
        const auto touching = (std::find_if_not(before.rbegin(), before.rend(), is_hex) - before.rbegin()) +
                              (std::ranges::find_if_not(after, is_hex) - after.begin());
        return touching >= 4 || has(last_bytes(before, is_grouped() ? 5 : 2), goes_back) ||
               has(after.substr(0, is_grouped() ? 5 : 1), goes_on);
    }

    [[nodiscard]] bool passes_luhn() const {
        int sum = 0;
        bool doubles = false;
        for (auto letter = number.rbegin(); letter != number.rend(); ++letter) {
            if (!is_digit(*letter)) continue;
            const int value = (*letter - '0') * (std::exchange(doubles, !doubles) ? 2 : 1);
            sum += value > 9 ? value - 9 : value;
        }
        return sum % 10 == 0;
    }

    [[nodiscard]] bool is_labelled_as_id() const {
        static const RE2 label{R"( (?:u?ids?|ts|timestamps?) $)", RE2::Latin1};
        return has(words_of(before.substr(before.rfind('\n') + 1)), label);
    }

    [[nodiscard]] bool is_near_card_word() const {
        static const RE2 word{
            R"( (?:(?:credit|debit|bank|master|payment)?card(?:s|holder|no|nr|num|numbers?)?|cc(?:num|number))"
            R"(|visa|amex|american express|expiry|exp(?:iration)? ?(?:month|year|date)) )",
            RE2::Latin1};
        // Three letters turn up by chance inside a hash or a key, so these must stand apart.
        static const RE2 abbreviation{R"((?i)(?:^|[\W_])(?:cv[cv]2?|ccn)(?:[\W_]|$))", RE2::Latin1};
        // These have other meanings too, so they count only as the number's own label.
        static const RE2 label{
            R"((?i)(?:^|[\W_])(?:cc|pan|credit|debit|payment|discover|jcb)[ _-]?(?:no|num|number)?\W*$)",
            RE2::Latin1};
        const auto has_word = [&](const std::string& text) {
            return has(words_of(text), word) || has(text, abbreviation);
        };
        const auto earlier = text_before(context_before);
        return has(earlier, label) || has_word(earlier) || has_word(text_after());
    }

    [[nodiscard]] bool is_near_expiry() const {
        // "12/27" or "12/2027", but not as a part of a date or a path.
        static const RE2 nearby{R"((?:^|[^\w/.-])(?:0?[1-9]|1[0-2]) ?/ ?(?:20)?[2-4]\d(?:[^\w/]|$))",
                                RE2::Latin1};
        // As in "|12|2027|123", " 12-27", and the two tracks of a magnetic stripe.
        static const RE2 next{
            R"(^(?:[|:](?:0[1-9]|1[0-2])[|:](?:20)?[2-4]\d\b|[ ,;|]+(?:0[1-9]|1[0-2])-(?:20)?[2-4]\d(?:[^\w-]|$))"
            R"(|(?:=|\^[^^]*\^)[2-4]\d(?:0[1-9]|1[0-2])))",
            RE2::Latin1};
        return has(text_before(context_after), nearby) || has(text_after(), nearby) || has(after, next);
    }

    /// Whether the word just before it on its line is one for a card.
    [[nodiscard]] bool is_labelled_as_card() const {
        const auto words = words_of(before.substr(before.rfind('\n') + 1));
        static const RE2 label{R"( (?:\w*card|cc|pan|visa|amex) (?:(?:no|nr|num|number) )?$)", RE2::Latin1};
        return has(words, label);
    }

    std::string_view before;
    std::string_view number;
    std::string_view after;
};

/// Counts the distinct numbers in a text that are as long as a card's, whatever they start with.
long count_long_numbers(std::string_view text) {
    std::set<std::string_view> numbers;
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
        for (end = begin; end < text.size() && is_digit(text[end]);) ++end;
        if (end - begin == 15 || end - begin == 16) numbers.insert(text.substr(begin, end - begin));
    }
    return std::ssize(numbers);
}

/// Each number counts once, since ordinary data repeats its ids.
bool is_a_list_of_cards(std::string_view text, const std::vector<Match>& matches) {
    std::set<std::string_view> seen;
    long passing = 0;
    long lead_in_stretch = 0;
    for (const auto& match : matches) {
        const CardCandidate candidate{text, match};
        if (!seen.insert(candidate.number).second) continue;
        const bool passes = candidate.passes_luhn();
        passing += passes ? 1 : 0;
        lead_in_stretch = std::max(0L, lead_in_stretch + (passes ? 1 : -1));
        if (lead_in_stretch >= lead_in_any_stretch) return true;
    }
    const auto lead_over = [&](long all) { return passing - (all - passing); };
    const long lead = lead_over(std::ssize(seen));
    return lead >= lead_over_lookalikes ||
           (lead >= lead_over_long_numbers && lead_over(count_long_numbers(text)) >= lead_over_long_numbers);
}

/// In a table of orders, every id is near a word such as "visa". Such words are no sign of a card if they are
/// also near many numbers that fail Luhn's check.
bool are_card_words_uninformative(std::string_view text, const std::vector<Match>& matches) {
    std::set<std::string_view> seen;
    long passing = 0;
    long failing = 0;
    for (const auto& match : matches) {
        const CardCandidate candidate{text, match};
        if (seen.insert(candidate.number).second && candidate.is_near_card_word())
            ++(candidate.passes_luhn() ? passing : failing);
    }
    return failing >= (2 * passing) + 2;
}

}  // namespace

void keep_card_numbers(std::string_view text, std::vector<Match>& matches) {
    std::erase_if(matches, [&](const Match& match) { return CardCandidate{text, match}.is_a_part(); });
    const bool is_list = is_a_list_of_cards(text, matches);
    const bool ignores_words = are_card_words_uninformative(text, matches);
    std::erase_if(matches, [&](const Match& match) {
        const CardCandidate candidate{text, match};
        if (!candidate.passes_luhn()) return true;
        if (is_list || candidate.is_grouped() || candidate.is_near_expiry()) return false;
        return candidate.is_labelled_as_id() || !candidate.is_near_card_word() ||
               (ignores_words && !candidate.is_labelled_as_card());
    });
}

}  // namespace agentbox::egress
