#include "features/scan/code_reader.hpp"

#include <algorithm>
#include <set>

#include <agentbox/scan.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/scan/judge.hpp"
#include "levels/traits.hpp"
#include "model/job/checks.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox {
namespace scanning {
namespace {

using scanning::Fact;

constexpr std::size_t longest_whole_detail = 1000;  // As in facts.py.
constexpr std::size_t most_tokens = 2000;

Policy policy_for_reading(const Policy& given) {
    Policy policy;
    policy.isolation = given.isolation;
    std::erase_if(policy.isolation, [](Isolation level) { return !levels::traits_of(level).runs_natively; });
    if (policy.isolation.empty()) policy.isolation = {Isolation::container};
    policy.limits.timeout = std::chrono::minutes{2};
    policy.limits.cpu_time = std::chrono::seconds{20};
    policy.limits.output = mebibytes(64);
    policy.limits.cgroup = given.limits.cgroup;
    policy.limits.move_to_leaf = given.limits.move_to_leaf;
    policy.observe.enabled = false;
    policy.languages["python"].expose = {launcher::helper_folder() / "scan"};
    policy.environment["PYTHONPATH"] = launcher::helper_folder() / "scan";
    return policy;
}

std::string language_of(const Job& job, const Policy& policy) {
    if (!job.argv.empty()) return "command";
    if (const auto* built_in = policy::find_built_in(job.language, policy.languages))
        return std::string{built_in->name};
    if (policy.languages.contains(job.language) || job.language == "wasm") return "other";
    std::vector<std::string> names;
    for (const auto& row : policy::language_table(policy)) names.push_back(row.first);
    throw PolicyError{
        sys::format("unknown language {}; {}", sys::quoted(job.language), sys::suggest(job.language, names))};
}

/// Adds a fact for each token or key that the data-loss rules masked, wherever it is in the code.
void add_tokens(std::vector<Fact>& facts, const std::string& code, const std::string& with_masks) {
    std::uint64_t line = 1;
    std::size_t found = 0;
    for (std::size_t at = 0; at < code.size() && found < most_tokens;) {
        auto end = at;
        while (end < code.size() && code[end] != with_masks[end]) ++end;
        if (end > at) facts.push_back({"credential", line, code.substr(at, end - at)});
        found += end > at ? 1 : 0;
        for (end = std::max(end, at + 1); at < end; ++at) line += code[at] == '\n' ? 1 : 0;
    }
}

/// Lists the texts to mask in the code. A value that is written with escapes or in pieces does not appear
/// literally, so its whole line is listed too.
std::vector<std::string> credentials_in(const std::vector<Fact>& facts, const std::string& code) {
    std::set<std::string> values;
    for (const auto& [kind, line, value] : facts) {
        if (kind != "credential" || value.empty()) continue;
        values.insert(value);
        if (values.size() > most_credentials) break;
        if (value.size() < longest_whole_detail && code.find(value) != std::string::npos) continue;
        std::size_t begin = 0;
        for (auto left = line; left > 1 && code.find('\n', begin) != std::string::npos; --left)
            begin = code.find('\n', begin) + 1;
        if (auto text = code.substr(begin, code.find('\n', begin) - begin); !text.empty())
            values.insert(std::move(text));
    }
    return {values.begin(), values.end()};
}

}  // namespace

CodeReader::CodeReader(const Policy& policy, const Options& options)
    : tokens_{{.detect = {"private_key", "token"}, .redact = true}},
      box_{policy_for_reading(policy),
           {.preload = {"agentbox_scan"},
            .python = options.python,
            .on_warning = [](std::string_view) {},
            .single_call = options.single_call}} {}

CodeReader::Reading CodeReader::read(const Job& job, const Policy& policy) {
    const auto language = language_of(job, policy);
    const auto code =
        job.argv.empty() ? sys::plain_text(job.source) : sys::joined(job.argv, std::string_view{"\0", 1});
    const Result result = box_.run(
        {.source = sys::format("import agentbox_scan; agentbox_scan.main('{}')", language), .input = code});
    if (result.outcome == Outcome::cancelled) sys::throw_closed();
    constexpr std::ptrdiff_t most_facts = 50'000;  // Twice what the readers can report.
    const bool finished =
        result.ok() && !result.truncated && std::ranges::count(result.out, '\0') <= most_facts;
    auto facts = finished ? scanning::parse_facts(result.out) : std::vector<Fact>{};
    // Only the host may report that the scan did not finish.
    std::erase_if(facts, [](const Fact& fact) { return fact.kind == "unfinished"; });
    if (!finished) facts.push_back({"unfinished", 1, result.summary()});
    add_tokens(facts, code, tokens_.masker({}, true)->pass(code, true));
    auto credentials = credentials_in(facts, code);
    for (auto& fact : facts) {
        if (fact.kind != "allocation") fact.detail = masked(std::move(fact.detail), credentials);
    }
    return {scanning::judge(facts, language, job, policy), std::move(credentials)};
}

std::string masked(std::string text, const std::vector<std::string>& values) {
    if (values.empty()) return text;
    const std::string whole = text;  // One value may overlap another.
    for (const auto& value : values) {
        for (auto at = whole.find(value); at != std::string::npos; at = whole.find(value, at + value.size()))
            text.replace(at, value.size(), value.size(), egress::mask);
    }
    return text;
}

}  // namespace scanning

Scanner::Scanner(const Policy& policy, const Options& options)
    : reader_{std::make_shared<scanning::CodeReader>(policy, options)} {}

ScanReport Scanner::scan(const Job& job, const Policy& policy) const {
    if (!reader_) throw PolicyError{"this Scanner has been moved from"};
    jobs::check_job(job, policy);
    return reader_->read(job, policy).report;
}

ScanReport scan(std::string source, std::string language, const Policy& policy) {
    return Scanner{policy, {.single_call = true}}.scan(
        {.source = std::move(source), .language = std::move(language)}, policy);
}

}  // namespace agentbox
