#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>

#include <agentbox/error.hpp>
#include <agentbox/result.hpp>

#include "base/sys/check.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox {
namespace {

constexpr std::size_t most_violations = 5;
constexpr std::size_t most_named_files = 5;

bool starts_a_character(char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
}

/// Keeps the start and the end of `text`, in at most `most` bytes.
std::string shortened(const std::string& text, std::size_t most) {
    if (text.size() <= most) return text;
    std::string gap = "\n[... left out ...]\n";
    if (2 * gap.size() > most) gap = std::string(std::min<std::size_t>(most, 3), '.');
    auto head = (most - gap.size()) / 2;
    auto tail = text.size() - (most - gap.size() - head);
    while (head > 0 && !starts_a_character(text[head])) --head;
    while (tail < text.size() && !starts_a_character(text[tail])) ++tail;
    return text.substr(0, head) + gap + text.substr(tail);
}

std::string refusals(const Result& result) {
    std::string text;
    std::size_t listed = 0;
    for (const auto& [kind, target, severity, count, hint] : result.violations) {
        if ((severity == Severity::low && kind != Violation::Kind::limit) || ++listed > most_violations)
            continue;
        text +=
            sys::format("The sandbox refused: {} {}. {}\n", to_string(kind), shortened(target, 100), hint);
    }
    return listed > most_violations ? text + sys::format("It refused {} more.\n", listed - most_violations)
                                    : text;
}

std::string naming_a_few(std::string_view label, std::vector<std::string> names) {
    if (names.empty()) return {};
    const auto more = names.size() - std::min(names.size(), most_named_files);
    names.resize(names.size() - more);
    if (more > 0) names.push_back(sys::format("and {} more", more));
    return sys::format("{}: {}.\n", label, sys::joined(names, ", "));
}

std::string withheld(const Result& result) {
    const auto shown = [](const std::string& name) { return sys::escape_controls(shortened(name, 100)); };
    std::vector<std::string> omitted;
    omitted.reserve(result.files_omitted.size());
    for (const auto& [name, reason] : result.files_omitted)
        omitted.push_back(sys::format("{} ({})", name == "." ? "all the rest" : shown(name), reason));
    std::vector<std::string> masked;
    if (result.output_masked) masked.emplace_back("the output");
    std::ranges::transform(result.files_masked, std::back_inserter(masked), shown);
    return naming_a_few("Files that were not returned", std::move(omitted)) +
           naming_a_few("Guarded text was masked with * in", std::move(masked));
}

std::vector<std::string> parts_of(const Result& result) {
    std::vector<std::string> parts;
    const auto add = [&](std::string_view label, std::string_view bytes) {
        const auto text = sys::to_valid_utf8(bytes.substr(0, bytes.find_last_not_of('\n') + 1));
        if (!text.empty()) parts.push_back(sys::format("{}{}", label, text));
    };
    const auto with_tail = [](const std::string& kept, const std::string& tail) {
        return tail.empty() ? kept : kept + "\n[...]\n" + tail;
    };
    const auto whole_err = with_tail(result.err, result.err_tail);
    std::string_view err = whole_err;
    if (result.error && err.ends_with(result.error->traceback))
        err.remove_suffix(result.error->traceback.size());
    add("", with_tail(result.out, result.out_tail));
    add("stderr:\n", err);
    add("value: ", result.value.value_or(""));
    std::string shown;
    for (const auto& display : result.displays) {
        for (const auto& [type, bytes] : display)
            shown += type.starts_with("image/") ? sys::format("[displayed: {}]\n", type) : "";
    }
    add("", shown);
    if (result.error) add("", result.error->traceback);
    std::string ending;
    if (!result.ok() && !(result.error && result.exit_code))
        ending = sys::format("The program {}.\n", result.summary());
    if (result.state_lost) ending += "The interpreter was restarted, and its variables were lost.\n";
    add("", ending);
    add("", refusals(result));
    add("", withheld(result));
    if (parts.empty()) parts.emplace_back("(no output)");
    return parts;
}

}  // namespace

/// Short parts are given whole, and the long ones share what is left.
std::string Result::for_model(std::size_t max_chars) const {
    auto parts = parts_of(*this);
    std::vector<std::size_t> by_size(parts.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::ranges::sort(by_size, {}, [&](std::size_t index) { return parts[index].size(); });
    std::size_t room = max_chars - std::min(max_chars, parts.size() - 1);
    for (std::size_t left = parts.size(); const auto index : by_size) {
        parts[index] = shortened(parts[index], room / left--);
        room -= parts[index].size();
    }
    std::erase(parts, "");
    return sys::joined(parts, "\n");
}

namespace {

constexpr std::size_t stderr_in_error = 2000;

}  // namespace

int Result::exit_status() const {
    switch (outcome) {
        case Outcome::exited:
            return exit_code.value_or(0);
        case Outcome::signaled:
            return 128 + signal.value_or(0);
        case Outcome::timeout:
        case Outcome::cpu_limit:
            return 124;
        case Outcome::out_of_memory:
        case Outcome::cancelled:
            return 128 + SIGKILL;
        case Outcome::not_started:
            return start_errno == ENOENT ? 127 : 126;
        case Outcome::stopped:
        case Outcome::blocked:
            return 126;
        default:
            return 1;
    }
}

std::string Result::summary() const {
    switch (outcome) {
        case Outcome::exited:
            return sys::format("exited with {}", exit_code.value_or(0));
        case Outcome::signaled: {
            const char* name = ::sigabbrev_np(signal.value_or(0));
            return sys::format("was killed by signal {}{}", signal.value_or(0),
                               name == nullptr ? "" : sys::format(" (SIG{})", name));
        }
        case Outcome::timeout:
            return "ran past its time limit (limits.timeout)";
        case Outcome::cpu_limit:
            return "used up its CPU time (limits.cpu_time)";
        case Outcome::out_of_memory:
            return "ran out of memory (limits.memory)";
        case Outcome::compile_error:
            return "did not compile";
        case Outcome::not_started:
            return sys::format("could not be started: {}", sys::error_text(start_errno.value_or(0)));
        case Outcome::stopped:
            return "was stopped at a violation (observe.stop_on)";
        case Outcome::blocked:
            return "was blocked before it ran";
        default:
            return "was cancelled";
    }
}

void Result::check() const {
    if (ok()) return;
    std::string message = "the program " + summary();
    const auto tail = std::string_view{err}.substr(err.size() - std::min(err.size(), stderr_in_error));
    for (const auto line : sys::split(tail, "\n")) message += "\n  " + printable(line);
    throw RunError{message};
}

std::string printable(std::string_view bytes) {
    return sys::escape_controls(bytes);
}

}  // namespace agentbox
