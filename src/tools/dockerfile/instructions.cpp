#include "tools/dockerfile/instructions.hpp"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "tools/dockerfile/words.hpp"

namespace agentbox::dockerfile {
namespace {

constexpr std::size_t longest_summary = 200;

/// Each instruction, with the flags that it may have.
const std::map<std::string, std::string_view>& known_instructions() {
    static const std::map<std::string, std::string_view> known{
        {"ADD", "chown chmod link"},
        {"ARG", ""},
        {"CMD", ""},
        {"COPY", "from chown chmod link"},
        {"ENTRYPOINT", ""},
        {"ENV", ""},
        {"EXPOSE", ""},
        {"FROM", "platform"},
        {"HEALTHCHECK", "interval timeout start-period start-interval retries"},
        {"LABEL", ""},
        {"MAINTAINER", ""},
        {"RUN", "mount network"},
        {"SHELL", ""},
        {"STOPSIGNAL", ""},
        {"USER", ""},
        {"VOLUME", ""},
        {"WORKDIR", ""}};
    return known;
}

std::string_view take_word(std::string_view& text) {
    const auto word = text.substr(0, text.find_first_of(" \t"));
    text = sys::trim(text.substr(word.size()));
    return word;
}

std::optional<std::vector<std::string>> list_in(std::string_view text) {
    if (!text.starts_with('[')) return std::nullopt;
    const auto is_flat = [](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
        return depth < 2;
    };
    const auto list = nlohmann::json::parse(text, is_flat, false);
    if (!list.is_array() || !std::ranges::all_of(list, [](const auto& item) { return item.is_string(); }))
        return std::nullopt;
    return list.get<std::vector<std::string>>();
}

/// As in BuildKit, a heredoc starts with a whole word such as <<EOF, <<-EOF or 3<<"EOF".
std::optional<Heredoc> heredoc_for(std::string_view word) {
    word.remove_prefix(std::min(word.size(), word.find_first_not_of("0123456789")));
    if (!word.starts_with("<<") || word.find('<', 2) != std::string_view::npos) return std::nullopt;
    const bool strips_tabs = word.starts_with("<<-");
    const auto spelled = sys::trim(word.substr(strips_tabs ? 3 : 2));
    std::string name{spelled};
    std::erase_if(name, [](char letter) { return letter == '"' || letter == '\'' || letter == '\\'; });
    if (name.empty()) return std::nullopt;
    return Heredoc{name, name == spelled, strips_tabs};
}

class Parser {
public:
    explicit Parser(std::string text) : text_{std::move(text)}, rest_{text_} {}

    Dockerfile parse(const std::string& name) {
        sys::at_place(name, [this] { read_directives(); });
        while (const auto first = next_code_line()) {
            Instruction& instruction = file_.instructions.emplace_back(Instruction{line_, {}});
            sys::at_place(sys::format("{}:{}", name, line_), [&] {
                read_instruction(joined_lines(*first), instruction);
                read_heredocs(instruction);
            });
        }
        return std::move(file_);
    }

private:
    std::optional<std::string_view> next_line() {
        if (rest_.empty()) return std::nullopt;
        const auto line = rest_.substr(0, rest_.find('\n'));
        rest_.remove_prefix(std::min(rest_.size(), line.size() + 1));
        ++line_;
        return line;
    }

    std::optional<std::string_view> next_code_line() {
        auto line = next_line();
        while (line && (sys::trim(*line).empty() || sys::trim(*line).starts_with('#'))) line = next_line();
        return line;
    }

    void read_directives() {
        for (const auto line : sys::split(rest_.substr(0, rest_.find("\n\n")), "\n")) {
            const auto equals = line.find('=');
            if (!line.starts_with('#') || equals == std::string_view::npos) return;
            if (sys::lowercase(sys::trim(line.substr(1, equals - 1))) != "escape") continue;
            const auto value = sys::trim(line.substr(equals + 1));
            if (value != "\\" && value != "`") throw PolicyError{"the escape must be \\ or `"};
            file_.escape = value.front();
        }
    }

    std::string joined_lines(std::string_view first) {
        std::string whole;
        for (std::optional line = first; line; line = next_code_line()) {
            const auto kept = line->substr(0, line->find_last_not_of(" \t") + 1);
            if (!kept.ends_with(file_.escape)) return whole.append(*line);
            whole += kept.substr(0, kept.size() - 1);
        }
        return whole;
    }

    static void read_instruction(const std::string& whole, Instruction& instruction) {
        if (whole.find('\0') != std::string::npos)
            throw PolicyError{"it holds a NUL; save the file as UTF-8"};
        auto rest = sys::trim(whole);
        instruction.keyword = sys::uppercase(take_word(rest));
        const auto known = known_instructions().find(instruction.keyword);
        if (instruction.keyword == "ONBUILD") throw PolicyError{"ONBUILD is not supported"};
        if (instruction.keyword.find("\u00A0") != std::string::npos)
            throw PolicyError{"replace the no-break space with a plain one"};
        if (known == known_instructions().end()) {
            std::vector<std::string> names;
            for (const auto& entry : known_instructions()) names.push_back(entry.first);
            throw PolicyError{sys::format("{} is not an instruction; {}", sys::quoted(instruction.keyword),
                                          sys::suggest(instruction.keyword, names))};
        }
        while (rest.starts_with("--") && !known->second.empty()) {
            const auto flag = take_word(rest).substr(2);
            const auto name = flag.substr(0, flag.find('='));
            if (name.empty()) break;
            if (std::ranges::count(sys::split(known->second, " "), name) == 0)
                throw PolicyError{
                    sys::format("{} --{} is not supported", instruction.keyword, sys::escape_controls(name))};
            instruction.flags.emplace_back(name, flag.substr(std::min(flag.size(), name.size() + 1)));
        }
        if (rest.empty()) throw PolicyError{instruction.keyword + " needs an argument"};
        instruction.text = rest;
        instruction.list = list_in(rest);
    }

    void read_heredocs(Instruction& instruction) {
        const auto& keyword = instruction.keyword;
        if (instruction.list || (keyword != "RUN" && keyword != "COPY" && keyword != "ADD")) return;
        const auto words = raw_words(instruction.text, '\\');
        for (auto word = words.begin(); word != words.end(); ++word) {
            const bool has_space = (*word == "<<" || *word == "<<-") && word + 1 != words.end();
            auto heredoc = heredoc_for(has_space ? *word + word[1] : *word);
            // In $((1 << 2)) it is a shift.
            if (!heredoc || (has_space && heredoc->name.find(')') != std::string::npos)) continue;
            if (read_body(*heredoc)) {
                instruction.heredocs.push_back(std::move(*heredoc));
            } else if (!has_space) {
                throw PolicyError{
                    sys::format("the heredoc has no last line, {}", sys::quoted(heredoc->name))};
            }
        }
    }

    /// Reads nothing if the heredoc does not end.
    bool read_body(Heredoc& heredoc) {
        const auto before = std::pair{rest_, line_};
        while (const auto line = next_line()) {
            const auto indent =
                heredoc.strips_tabs ? std::min(line->size(), line->find_first_not_of('\t')) : 0;
            if (line->substr(indent) == heredoc.name) return true;
            heredoc.body.append(*line) += '\n';
        }
        std::tie(rest_, line_) = before;
        return false;
    }

    std::string text_;
    std::string_view rest_;
    std::size_t line_ = 0;
    Dockerfile file_;
};

}  // namespace

std::string Heredoc::content() const {
    std::string stripped;
    for (const char letter : body) {
        if (!strips_tabs || letter != '\t' || !(stripped.empty() || stripped.ends_with('\n')))
            stripped += letter;
    }
    return stripped;
}

std::string Instruction::summary() const {
    std::string whole = keyword;
    for (const auto& [name, value] : flags)
        whole += sys::format(" --{}{}{}", name, value.empty() ? "" : "=", value);
    whole += " " + sys::joined(sys::split(text, " \t"), " ");
    return sys::escape_controls(whole.size() > longest_summary ? whole.substr(0, longest_summary) + "..."
                                                               : whole);
}

Dockerfile parse(std::string_view bytes, const std::string& name) {
    return Parser{sys::at_place(name, [&] { return sys::plain_text(bytes); })}.parse(name);
}

}  // namespace agentbox::dockerfile
