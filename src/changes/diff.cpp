#include <algorithm>

#include <fmt/format.h>
#include <agentbox/changes.hpp>
#include <dtl/dtl.hpp>

#include "changes/host_file.hpp"
#include "sys/text.hpp"

namespace agentbox {
namespace {

using Lines = std::vector<std::string_view>;
using Version = std::optional<Change::Version>;

constexpr std::size_t context = 3;
constexpr std::size_t most_lines_compared = 50'000;  // The time can grow as their square.

struct Edit {
    char sign;
    std::string_view line;
};

Lines lines_of(const Version& version) {
    Lines lines;
    for (std::string_view rest = version && version->bytes ? std::string_view{*version->bytes} : "";
         !rest.empty();) {
        lines.push_back(rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1));
        rest.remove_prefix(lines.back().size());
    }
    return lines;
}

std::vector<Edit> edits_between(const Lines& before, const Lines& after) {
    const auto [old_first, new_first] = std::ranges::mismatch(before, after);
    const auto [old_last, new_last] = std::mismatch(before.rbegin(), std::reverse_iterator{old_first},
                                                    after.rbegin(), std::reverse_iterator{new_first});
    const Lines removed{old_first, old_last.base()};
    const Lines added{new_first, new_last.base()};
    std::vector<Edit> edits;
    const auto append = [&](char sign, auto first, auto last) {
        for (; first != last; ++first) edits.push_back({sign, *first});
    };
    append(' ', before.begin(), old_first);
    if (removed.empty() || added.empty() || removed.size() + added.size() > most_lines_compared) {
        append('-', removed.begin(), removed.end());
        append('+', added.begin(), added.end());
    } else {
        dtl::Diff<std::string_view, Lines> comparison{removed, added};
        comparison.compose();
        for (const auto& [line, how] : comparison.getSes().getSequence())
            edits.push_back({std::string_view{"- +"}.at(how.type - dtl::SES_DELETE), line});
    }
    append(' ', old_last.base(), before.end());
    return edits;
}

std::string hunks(const std::vector<Edit>& edits) {
    std::vector<bool> is_shown(edits.size());
    for (std::size_t at = 0; at < edits.size(); ++at) {
        if (edits[at].sign == ' ') continue;
        for (auto near = at - std::min(at, context); near < std::min(edits.size(), at + context + 1); ++near)
            is_shown[near] = true;
    }
    std::string text;
    std::size_t old_lines = 0;
    std::size_t new_lines = 0;
    for (std::size_t at = 0; at < edits.size();) {
        const auto [old_start, new_start] = std::pair{old_lines, new_lines};
        const bool shows = is_shown[at];
        std::string body;
        for (; at < edits.size() && is_shown[at] == shows; ++at) {
            const auto [sign, line] = edits[at];
            old_lines += sign == '+' ? 0 : 1;
            new_lines += sign == '-' ? 0 : 1;
            if (shows)
                body += fmt::format("{}{}{}", sign, line,
                                    line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
        }
        const auto range = [](std::size_t start, std::size_t end) {
            return fmt::format("{},{}", start + (end > start ? 1 : 0), end - start);
        };
        if (shows)
            text += fmt::format("@@ -{} +{} @@\n{}", range(old_start, old_lines), range(new_start, new_lines),
                                body);
    }
    return text;
}

/// As git quotes a name, so that none can pass for a line of the diff.
std::string spelled(const char* side, const std::string& path) {
    if (sys::escape_controls(path) == path && path.find_first_of("\"\\ ") == std::string::npos)
        return side + path;
    std::string text;
    for (const unsigned char byte : path)
        text += byte < ' ' || byte > '~' || byte == '"' || byte == '\\'
                    ? fmt::format("\\{:03o}", byte)
                    : std::string(1, static_cast<char>(byte));
    return fmt::format("\"{}{}\"", side, text);
}

const char* mode_of(const Change::Version& version) {
    if (version.is_link) return "120000";
    return changes::is_executable(version) ? "100755" : "100644";
}

std::string diff_of(const std::string& path, const Version& before, const Version& after) {
    if (before && after && before->is_link != after->is_link)
        return diff_of(path, before, std::nullopt) + diff_of(path, std::nullopt, after);
    std::string text = fmt::format("diff --git {} {}\n", spelled("a/", path), spelled("b/", path));
    if (before && !after) text += fmt::format("deleted file mode {}\n", mode_of(*before));
    if (after && !before) text += fmt::format("new file mode {}\n", mode_of(*after));
    if (before && after && changes::is_executable(*before) != changes::is_executable(*after))
        text += fmt::format("old mode {}\nnew mode {}\n", mode_of(*before), mode_of(*after));
    if (before && after && before->bytes == after->bytes) return text;

    const auto old_name = before ? spelled("a/", path) : "/dev/null";
    const auto new_name = after ? spelled("b/", path) : "/dev/null";
    const auto is_text = [](const Version& version) {
        return !version || (version->bytes && version->bytes->find('\0') == std::string::npos);
    };
    if (!is_text(before) || !is_text(after))
        return text + fmt::format("Binary files {} and {} differ\n", old_name, new_name);
    const auto body = hunks(edits_between(lines_of(before), lines_of(after)));
    return body.empty() ? text : fmt::format("{}--- {}\n+++ {}\n{}", text, old_name, new_name, body);
}

}  // namespace

std::string Changes::diff() const {
    std::string text;
    for (const auto& change : files) text += diff_of(change.path, change.before, change.after);
    return text;
}

}  // namespace agentbox
