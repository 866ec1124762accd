#include "egress/leaks/patterns.hpp"

#include <algorithm>

#include <re2/re2.h>
#include <agentbox/error.hpp>

#include <utility>
#include "sys/format.hpp"
#include "sys/text.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t shortest_card = 15;
constexpr std::size_t shortest_own = 6;
constexpr std::size_t longest_key = 8000;

constexpr std::string_view private_key =
    R"(-----BEGIN (?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----(?:(?:\s|\\[rn])+[A-Za-z0-9+/=]{4,})*)";

constexpr std::string_view token =
    R"(A[KS]IA[A-Z0-9]{16})"                                           // AWS
    R"(|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,})"                // GitHub
    R"(|glpat-[\w-]{20,})"                                             // GitLab
    R"(|xox[abeprs]-[0-9]+-[\w-]{10,})"                                // Slack
    R"(|[rs]k_live_[A-Za-z0-9]{20,})"                                  // Stripe
    R"(|AIzaSy[\w-]{33})"                                              // Google
    R"(|sk-(?:proj|svcacct|admin|ant)-[\w-]{32,}|sk-[A-Za-z0-9]{48})"  // OpenAI, Anthropic
    R"(|hf_[A-Za-z]{34}|npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,})";      // Registries

// Visa, Mastercard, Discover and JCB have 16 digits, and American Express 15.
constexpr std::string_view card =
    R"((?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|65\d\d|35[2-8]\d)(?:\d{12}|(?: \d{4}){3}|(?:-\d{4}){3}))"
    R"(|3[47]\d\d(?:\d{11}| \d{6} \d{5}|-\d{6}-\d{5}))";

bool is_between(char letter, char first, char last) {
    return letter >= first && letter <= last;
}

bool is_token(std::string_view before, std::string_view match, std::string_view after) {
    // A signed URL names the key of the server that made it.
    if (match.substr(2).starts_with("IA") && (after.starts_with("/20") || after.starts_with("%2F20")))
        return false;
    // Amid random letters, a prefix turns up by chance.
    constexpr std::ptrdiff_t context = 24;
    before.remove_prefix(before.size() - std::min<std::size_t>(before.size(), context));
    const auto count = [&](char first, char last) {
        return std::ranges::count_if(before, [&](char letter) { return is_between(letter, first, last); });
    };
    const auto plain =
        count('A', 'Z') + count('a', 'z') + count('0', '9') + count('-', '-') + count('_', '_');
    return plain < context || count('A', 'Z') < 4 || count('a', 'z') < 4;
}

bool is_card(std::string_view before, std::string_view match, std::string_view after) {
    const auto is_hex = [](char letter) {
        return is_between(letter, '0', '9') || is_between(letter, 'a', 'f') || is_between(letter, 'A', 'F');
    };
    // Or it is part of a longer number, a fraction, a row of such groups or a hash.
    static const RE2 goes_back{R"((?:\d\.?|\d{4}[ -])$)", RE2::Latin1};
    static const RE2 goes_on{R"(^(?:\d|[ -]\d{4}))", RE2::Latin1};
    const std::string left{before.substr(before.size() - std::min<std::size_t>(before.size(), 5))};
    const std::string right{after.substr(0, 5)};
    const bool is_grouped = match.find_first_of(" -") != std::string_view::npos;
    const auto touching = (std::find_if_not(left.rbegin(), left.rend(), is_hex) - left.rbegin()) +
                          (std::ranges::find_if_not(right, is_hex) - right.begin());
    const auto near = is_grouped ? left : left.substr(left.size() - std::min<std::size_t>(left.size(), 2));
    if (touching >= 4 || RE2::PartialMatch(near, goes_back) ||
        RE2::PartialMatch(is_grouped ? right : right.substr(0, 1), goes_on))
        return false;
    int sum = 0;  // Luhn's.
    bool doubles = false;
    for (auto letter = match.rbegin(); letter != match.rend(); ++letter) {
        if (!is_between(*letter, '0', '9')) continue;
        const int value = (*letter - '0') * (std::exchange(doubles, !doubles) ? 2 : 1);
        sum += value > 9 ? value - 9 : value;
    }
    return sum % 10 == 0;
}

std::shared_ptr<const RE2> compile(std::string_view pattern) {
    RE2::Options options{RE2::Latin1};
    options.set_log_errors(false);
    options.set_never_capture(true);
    return std::make_shared<const RE2>(std::string{pattern}, options);
}

}  // namespace

Patterns::Patterns(const std::vector<std::string>& detect, const std::vector<std::string>& own)
    : shortest_{own.empty() ? shortest_card : shortest_own} {
    for (const auto& name : detect) {
        if (name == "private_key") rows_.push_back({name, compile(private_key), nullptr, "-----END "});
        if (name == "token") rows_.push_back({name, compile(token), is_token});
        if (name == "card") rows_.push_back({name, compile(card), is_card});
    }
    for (std::size_t index = 0; index < own.size(); ++index) {
        const auto& row = rows_.emplace_back(Row{sys::format("patterns[{}]", index), compile(own[index])});
        if (!row.expression->ok())
            throw PolicyError{sys::format("data_loss.{}: {}; see RE2's syntax", row.name,
                                          sys::escape_controls(row.expression->error()))};
        if (RE2::PartialMatch("", *row.expression))
            throw PolicyError{
                sys::format("data_loss.{}: it matches empty text, and so every request", row.name)};
    }
    std::vector<std::string> all;
    all.reserve(rows_.size());
    for (const auto& row : rows_) all.push_back(row.expression->pattern());
    // An open \Q would take in the patterns after it.
    const auto joined = sys::format("(?:{})", sys::joined(all, ")|(?:"));
    if (!all.empty() && joined.find(R"(\Q)") == std::string::npos) any_ = compile(joined);
}

void Patterns::find(std::string_view text, std::vector<Match>& found) const {
    const re2::StringPiece whole{text.data(), text.size()};
    if (any_ && any_->ok() && !RE2::PartialMatch(whole, *any_)) return;
    for (const auto& row : rows_) {
        re2::StringPiece match;
        for (std::size_t from = 0; from < text.size() && row.expression->Match(whole, from, text.size(),
                                                                               RE2::UNANCHORED, &match, 1);) {
            const std::size_t begin = match.data() - text.data();
            const auto closing = row.runs_to.empty()
                                     ? std::string_view::npos
                                     : text.substr(begin, longest_key).find(row.runs_to, match.size());
            const auto end = begin + (closing == std::string_view::npos ? match.size() : closing);
            if (end > begin &&
                (row.confirms == nullptr ||
                 row.confirms(text.substr(0, begin), text.substr(begin, match.size()), text.substr(end))))
                found.push_back({begin, end, row.name});
            from = std::max(end, begin + 1);
        }
    }
}

}  // namespace agentbox::egress
