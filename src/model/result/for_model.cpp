// Result::for_model: what it says, and in which order.

#include <algorithm>
#include <cstring>

#include <agentbox/result.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/result/display_text.hpp"
#include "model/result/shortening.hpp"
#include "model/result/terminal_text.hpp"
#include "model/result/traceback_text.hpp"

namespace agentbox {
namespace {

using results::Section;
using results::terminal_text;

constexpr std::size_t most_refusals = 5;
constexpr std::size_t most_named_files = 5;
constexpr std::size_t longest_name = 100;
/// The model's next step depends most on why this one ended.
constexpr std::size_t weight_of_ending = 4;

Section section_of(std::vector<std::string> pieces, std::size_t weight = 1) {
    std::erase(pieces, "");
    return {std::move(pieces), weight};
}

/// A cut through the middle of a traceback could take the model's own line, so libraries' lines go first.
Section section_with_tracebacks(const std::string& text, std::size_t weight = 1) {
    auto section = section_of({text}, weight);
    section.briefer_pieces = {results::without_library_frames(text)};
    return section;
}

std::string labelled(std::string_view label, const std::string& text) {
    return text.empty() ? "" : sys::format("{}{}", label, text);
}

// Limits and refusals.

/// The line that the host adds to standard error when it kills a program at a sampled limit.
std::string kill_notice(const Violation& limit) {
    return sys::format("agentbox: killed for passing {}\n", limit.target);
}

bool ended_the_program(const Violation& violation, const Result& result) {
    if (violation.kind != Violation::Kind::limit) return false;
    const std::string& key = violation.target;
    switch (result.outcome) {
        case Outcome::timeout:
            return key == "limits.timeout" || key.starts_with("limits.session_");
        case Outcome::cpu_limit:
            return key == "limits.cpu_time";
        case Outcome::out_of_memory:
            return key.ends_with("memory");
        case Outcome::signaled:
            return result.err.ends_with(kill_notice(violation));
        default:
            return false;
    }
}

const Violation* fatal_limit(const Result& result) {
    const auto found = std::ranges::find_if(
        result.violations, [&](const auto& each) { return ended_the_program(each, result); });
    return found == result.violations.end() ? nullptr : &*found;
}

Section ending_of(const Result& result) {
    const Violation* fatal = fatal_limit(result);
    std::vector<std::string> lines;
    if (fatal == nullptr && !result.ok() && !(result.error && result.exit_code))
        lines.push_back(sys::format("The program {}.", result.summary()));
    std::vector<std::string_view> named;
    for (const auto& each : result.violations) {
        if (each.kind != Violation::Kind::limit || std::ranges::count(named, each.target) > 0) continue;
        named.emplace_back(each.target);
        lines.push_back(sys::format("{} a limit: {}. {}", &each == fatal ? "Stopped at" : "Reached",
                                    each.target, each.hint));
    }
    // A stream that was cut shows its own gap.
    if (result.truncated && !result.displays.empty() && result.out_tail.empty() && result.err_tail.empty() &&
        std::ranges::count(named, "limits.output") == 0)
        lines.push_back(sys::format("Some displays were left out, since a step may show {}; display less.",
                                    to_string(bounds::displays)));
    if (result.state_lost && result.outcome != Outcome::not_started)
        lines.emplace_back("The interpreter has ended, and its variables were lost.");
    return section_of(std::move(lines), weight_of_ending);
}

Section refusals_of(const Result& result) {
    std::vector<std::string> lines;
    std::size_t refused = 0;
    for (const auto& [kind, target, severity, count, hint] : result.violations) {
        // A withheld secret is no incident, but nothing else would explain the server's refusal.
        const bool is_secret = kind == Violation::Kind::network && target.starts_with("secret ");
        if ((severity == Severity::low && !is_secret) || kind == Violation::Kind::limit ||
            ++refused > most_refusals)
            continue;
        lines.push_back(sys::format("The sandbox refused: {} {}. {}", to_string(kind),
                                    results::shortened_line(target, longest_name), hint));
    }
    if (refused > most_refusals) lines.push_back(sys::format("It refused {} more.", refused - most_refusals));
    return section_of(std::move(lines));
}

// Output.

std::string with_tail(const std::string& kept, const std::string& tail) {
    return tail.empty() ? kept : kept + "\n[...]\n" + tail;
}

/// The host stops a step by interrupting it. A model would take that for a person's Ctrl-C.
std::string error_text(std::string_view bytes, const Result& result) {
    auto text = terminal_text(bytes);
    if (result.outcome != Outcome::timeout && result.outcome != Outcome::cpu_limit) return text;
    return sys::replace_all(text, "\nKeyboardInterrupt", "\n(interrupted here by the limit)");
}

/// Standard error, without what is said elsewhere.
std::string stderr_text(const Result& result) {
    auto err = result.err;
    if (const Violation* fatal = fatal_limit(result); fatal != nullptr && err.ends_with(kill_notice(*fatal)))
        err.resize(err.size() - kill_notice(*fatal).size());
    err = with_tail(err, result.err_tail);
    if (result.error) {
        const std::string& traceback = result.error->traceback;
        // Unlike std::string::find, memmem takes linear time on any input.
        if (const void* found = ::memmem(err.data(), err.size(), traceback.data(), traceback.size()))
            err.erase(static_cast<const char*>(found) - err.data(), traceback.size());
    }
    return error_text(err, result);
}

/// The index of the last expression's own display, or the number of displays if it has none.
std::size_t index_of_value(const Result& result) {
    const auto& displays = result.displays;
    for (auto index = displays.size(); result.value && index-- > 0;) {
        // A plotly figure's own repr is all its data, and its display may have a shorter text or none.
        if (displays[index].contains(results::plotly_type) && result.value->starts_with("Figure({"))
            return index;
        const auto text = displays[index].find("text/plain");
        if (text == displays[index].end()) continue;
        if (result.truncated ? !text->second.starts_with(*result.value) : text->second != *result.value)
            continue;
        // Plain text that other displays follow keeps its place among them.
        const bool keeps_its_place = displays[index].size() == 1 && index + 1 < displays.size();
        return keeps_its_place ? displays.size() : index;
    }
    return displays.size();
}

/// The value has a section of its own, so that no number of displays can push it out.
void add_output_and_value(const Result& result, std::vector<Section>& sections) {
    const auto value_index = index_of_value(result);
    std::vector<std::string> before;  // Standard output, with the displays in their places.
    std::vector<std::string> after;
    std::size_t printed = 0;
    const auto print_up_to = [&](std::uint64_t offset) {
        const std::string_view out = result.out;
        auto end = std::clamp<std::uint64_t>(offset, printed, out.size());
        while (end < out.size() && !results::starts_a_character(out[end])) ++end;
        const bool is_last = end == out.size() && (printed < end || before.empty());
        before.push_back(terminal_text(
            with_tail(std::string{out.substr(printed, end - printed)}, is_last ? result.out_tail : "")));
        printed = end;
    };
    for (std::size_t index = 0; index < result.displays.size(); ++index) {
        const auto& offsets = result.display_offsets;
        if (index < value_index) print_up_to(index < offsets.size() ? offsets[index] : result.out.size());
        if (index != value_index)
            (index < value_index ? before : after).push_back(results::display_text(result.displays[index]));
    }
    print_up_to(result.out.size());
    const auto value = value_index < result.displays.size()
                           ? results::display_text(result.displays[value_index])
                           : terminal_text(result.value.value_or(""));
    sections.push_back(section_of(std::move(before)));
    sections.push_back(section_with_tracebacks(labelled("stderr:\n", stderr_text(result))));
    // A table's heading must stay above its columns.
    sections.push_back(
        section_of({labelled(value.find('\n') == std::string::npos ? "value: " : "value:\n", value)}));
    sections.push_back(section_of(std::move(after)));
}

// Files.

struct NamedFile {
    std::string_view name{};
    std::string_view remark{};
};

/// Caches and the insides of packages come last.
auto order_of_interest(const NamedFile& file) {
    const auto name = file.name;
    const bool is_hidden = name.starts_with('.') || name.find("/.") != std::string_view::npos ||
                           name.find("__pycache__") != std::string_view::npos;
    return std::pair{is_hidden && name != ".", std::ranges::count(name, '/')};
}

std::string naming_a_few(std::string_view label, std::vector<NamedFile> files) {
    if (files.empty()) return {};
    std::vector<std::string> names;
    while (!files.empty() && names.size() < most_named_files) {
        const auto next = std::ranges::min_element(files, {}, order_of_interest);
        const auto name = next->name == "." ? "all the rest" : sys::escape_controls(next->name);
        names.push_back(results::shortened_line(name, longest_name) +
                        (next->remark.empty() ? "" : sys::format(" ({})", next->remark)));
        files.erase(next);
    }
    if (!files.empty()) names.push_back(sys::format("and {} more", files.size()));
    return sys::format("{}: {}.", label, sys::joined(names, ", "));
}

Section files_of(const Result& result) {
    std::vector<NamedFile> written;
    std::vector<NamedFile> omitted;
    for (const auto& [name, reason] : result.files_omitted) {
        // In a session such a file is still there, and a model must not take it for a failed write.
        if (reason == "too large" && name != ".") {
            written.push_back({name, "too large to return"});
        } else {
            omitted.push_back({name, reason});
        }
    }
    for (const auto& file : result.files) written.push_back({file.first});
    std::vector<NamedFile> deleted;
    deleted.reserve(result.files_deleted.size());
    for (const auto& name : result.files_deleted) deleted.push_back({name});
    std::vector<NamedFile> masked;
    if (result.output_masked) masked.push_back({"the output"});
    for (const auto& name : result.files_masked) masked.push_back({name});
    return section_of({naming_a_few("New or changed files", std::move(written)),
                       naming_a_few("Deleted files", std::move(deleted)),
                       naming_a_few("Files that were not returned", std::move(omitted)),
                       naming_a_few("Guarded text was masked with * in", std::move(masked))});
}

}  // namespace

std::string Result::for_model(std::size_t max_chars) const {
    std::vector<Section> sections;
    add_output_and_value(*this, sections);
    if (error)
        sections.push_back(section_with_tracebacks(error_text(error->traceback, *this), weight_of_ending));
    sections.push_back(ending_of(*this));
    sections.push_back(refusals_of(*this));
    sections.push_back(files_of(*this));
    if (std::ranges::all_of(sections, [](const Section& each) { return each.pieces.empty(); }))
        sections.push_back(section_of({"(no output)"}));
    return results::fitted(sections, max_chars);
}

}  // namespace agentbox
