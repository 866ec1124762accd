#include "features/leaks/patterns.hpp"

#include <algorithm>
#include <array>

#include <re2/re2.h>
#include <agentbox/error.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/leaks/cards.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t shortest_card = 15;
constexpr std::size_t shortest_own = 6;
constexpr std::size_t longest_key = 8000;

constexpr std::string_view private_key_start = "-----BEGIN ";
constexpr std::string_view private_key_rest =
    R"((?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----(?:(?:\s|\\[rn])+[A-Za-z0-9+/=]{4,})*)";

// These keep to the syntax that Prefilter knows.
constexpr auto tokens = std::to_array<std::string_view>({
    R"(A[KS]IA[A-Z0-9]{16})",            // AWS
    R"(gh[pousr]_[A-Za-z0-9]{36,})",     // GitHub
    R"(github_pat_\w{60,})",             // GitHub
    R"(glpat-[\w-]{20,})",               // GitLab
    R"(xox[abeprs]-[0-9]+-[\w-]{10,})",  // Slack
    R"([rs]k_live_[A-Za-z0-9]{20,})",    // Stripe
    R"(AIzaSy[\w-]{33})",                // Google
    R"(sk-proj-[\w-]{32,})",             // OpenAI
    R"(sk-svcacct-[\w-]{32,})",          // OpenAI
    R"(sk-admin-[\w-]{32,})",            // OpenAI
    R"(sk-ant-[\w-]{32,})",              // Anthropic
    R"(sk-[A-Za-z0-9]{48})",             // OpenAI
    R"(hf_[A-Za-z]{34})",                // Hugging Face
    R"(npm_[A-Za-z0-9]{36})",            // npm
    R"(pypi-AgE[\w-]{50,})",             // PyPI
});

bool is_between(char letter, char first, char last) {
    return letter >= first && letter <= last;
}

/// Whether an AWS key id is only naming the signer of a request, which does not reveal the secret key.
bool names_a_signer(std::string_view before, std::string_view after) {
    static const RE2 signed_use{
        R"(<id>(?:\\*/|%(?:25)*2[Ff])20)"                                 // Signature version 4
        R"(|(?:[?&;]|%3[Ff]|%26|\\u0026)AWSAccessKeyId(?:=|%3[Dd])<id>)"  // Version 2, in a URL,
        R"(|name="AWSAccessKeyId"(?:\s|\\[rn])+<id>)"                     // in a form,
        R"(|AWSAccessKeyId[\\"': ]+<id>[\\"',\s]+(?:policy|x-amz-))"      // in the fields for one,
        R"(|AWS <id>:[\w+/]{27}=)",                                       // and in a header
        RE2::Latin1};
    before.remove_prefix(before.size() - std::min<std::size_t>(before.size(), 40));
    return RE2::PartialMatch(sys::format("{}<id>{}", before, after.substr(0, context_after)), signed_use);
}

/// Drops matches that are only a key's first line, as manuals and parsers have.
void keep_private_keys(std::string_view text, std::vector<Match>& matches) {
    // Matches a truncated key. Quotes or a line number may come before its data.
    static const RE2 starts_at_once{R"(^[A-Z0-9 -]+-----(?:[^A-Za-z]|\\[rn]){1,24})"
                                    R"((?:MI[A-Z]{2}\w|[A-Za-z][\w+/]*[0-9+/][\w+/]*[A-Z][\w+/]{3}))",
                                    RE2::Latin1};
    static const RE2 has_a_line{"[A-Za-z0-9+/]{40}", RE2::Latin1};
    constexpr std::size_t with_any_headers = 400;
    std::erase_if(matches, [&](const Match& match) {
        const auto start = text.substr(match.begin, with_any_headers);
        const re2::StringPiece piece{start.data(), start.size()};
        return !RE2::PartialMatch(piece, starts_at_once) && !RE2::PartialMatch(piece, has_a_line);
    });
}

/// Whether a token is only an example, as manuals write them.
bool is_a_placeholder(std::string_view match) {
    static const RE2 placeholder{"A[KS]IA.{9}EXAMPLE|.{0,11}(?:x{16,}|X{16,})", RE2::Latin1};
    return RE2::FullMatch({match.data(), match.size()}, placeholder);
}

bool is_token(std::string_view before, std::string_view match, std::string_view after) {
    if (is_a_placeholder(match)) return false;
    if (match.substr(2).starts_with("IA") && names_a_signer(before, after)) return false;
    // Inside random text, such as base64, a token's prefix can occur by chance.
    constexpr std::ptrdiff_t context = 24;
    before.remove_prefix(before.size() - std::min<std::size_t>(before.size(), context));
    const auto count = [&](char first, char last) {
        return std::ranges::count_if(before, [&](char letter) { return is_between(letter, first, last); });
    };
    const auto plain =
        count('A', 'Z') + count('a', 'z') + count('0', '9') + count('-', '-') + count('_', '_');
    return plain < context || count('A', 'Z') < 4 || count('a', 'z') < 4;
}

void keep_tokens(std::string_view text, std::vector<Match>& matches) {
    std::erase_if(matches, [&](const Match& match) {
        return !is_token(text.substr(0, match.begin), text.substr(match.begin, match.end - match.begin),
                         text.substr(match.end));
    });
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
    std::vector<std::string_view> starts;
    for (const auto& name : detect) {
        if (name == "private_key") {
            const auto pattern = std::string{private_key_start}.append(private_key_rest);
            rows_.push_back({name, compile(pattern), keep_private_keys, "-----END "});
            starts.push_back(private_key_start);
        } else if (name == "token") {
            rows_.push_back({name, compile(sys::joined(tokens, "|")), keep_tokens});
            starts.insert(starts.end(), tokens.begin(), tokens.end());
        } else if (name == "card") {
            rows_.push_back({name, compile(card_pattern), keep_card_numbers});
            starts.push_back(card_start);
        }
    }
    if (own.empty()) prefilter_.emplace(starts);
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
    // An unclosed \Q would swallow the patterns after it.
    const auto joined = sys::format("(?:{})", sys::joined(all, ")|(?:"));
    if (!all.empty() && joined.find(R"(\Q)") == std::string::npos) any_ = compile(joined);
}

void Patterns::find(std::string_view text, std::vector<Match>& found) const {
    if (prefilter_ && !prefilter_->may_match(text)) return;
    const re2::StringPiece whole{text.data(), text.size()};
    if (any_ && any_->ok() && !RE2::PartialMatch(whole, *any_)) return;
    for (const auto& row : rows_) {
        std::vector<Match> matches;
        re2::StringPiece match;
        for (std::size_t from = 0; from < text.size() && row.expression->Match(whole, from, text.size(),
                                                                               RE2::UNANCHORED, &match, 1);) {
            const std::size_t begin = match.data() - text.data();
            const auto closing = row.runs_to.empty()
                                     ? std::string_view::npos
                                     : text.substr(begin, longest_key).find(row.runs_to, match.size());
            const auto end = begin + (closing == std::string_view::npos ? match.size() : closing);
            if (end > begin) matches.push_back({begin, end, row.name});
            from = std::max(end, begin + 1);
        }
        if (row.keep_true_matches != nullptr) row.keep_true_matches(text, matches);
        found.insert(found.end(), matches.begin(), matches.end());
    }
}

}  // namespace agentbox::egress
