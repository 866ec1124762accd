#pragma once

#include <string_view>
#include <vector>

#include "features/leaks/patterns.hpp"

namespace agentbox::egress {

/// Visa, Mastercard, Discover and JCB have 16 digits, and American Express 15.
inline constexpr std::string_view card_pattern =
    R"((?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|65\d\d|35[2-8]\d)(?:\d{12}|(?: \d{4}){3}|(?:-\d{4}){3}))"
    R"(|3[47]\d\d(?:\d{11}| \d{6} \d{5}|-\d{6}-\d{5}))";

/// Every match of card_pattern starts with a match of this, which is for Prefilter.
inline constexpr std::string_view card_start = R"([2-6]\d{3}[\d -]\d{4}[\d -]\d[\d -]\d\d[\d -])";

/// Keeps only those matches of card_pattern that are card numbers. One number in ten passes Luhn's check by
/// chance. So a number must also be grouped as on a card, be near a word for a card or an expiry date, or be
/// in a list where far more pass than would by chance.
void keep_card_numbers(std::string_view text, std::vector<Match>& matches);

}  // namespace agentbox::egress
