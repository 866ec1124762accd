#include "policy/reader.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include <fmt/format.h>

#include "policy/checks.hpp"
#include "policy/read_path.hpp"
#include "policy/wording.hpp"
#include "sys/text.hpp"

namespace agentbox::policy {
namespace {

namespace fs = std::filesystem;

/// "policy.toml:7: ", or nothing for a value that came from no text.
std::string line_of(const toml::node& node) {
    const auto& source = node.source();
    if (source.begin.line == 0) return "";
    return fmt::format("{}{}: ", source.path ? *source.path + ":" : "line ", source.begin.line);
}

/// A value, and the dotted key that leads to it.
struct Entry {
    const toml::node& node;
    std::string key;

    template <class Action>
    auto located(Action action) const {
        return at_place(line_of(node) + key, action);
    }
    [[noreturn]] void expected(std::string_view what) const {
        throw PolicyError{fmt::format("{}{}: expected {}", line_of(node), key, what)};
    }
    [[nodiscard]] fs::path folder() const {
        return node.source().path ? fs::path{*node.source().path}.parent_path() : fs::path{};
    }
};

using Readers = std::vector<std::pair<std::string, std::function<void(const Entry&)>>>;

std::vector<std::string> limit_keys() {
    std::vector<std::string> keys;
    const Limits limits;
    for_each_limit(limits, [&](const char* key, const auto&) { keys.emplace_back(key); });
    return keys;
}

std::string advice_for(const std::string& key, const std::string& table,
                       const std::vector<std::string>& known) {
    if (table != "limits" && std::ranges::count(limit_keys(), key) > 0) return "it belongs in [limits]";
    if (table != "filesystem" && key == "read") return "it belongs in [filesystem]";
    if (table != "observe" && key == "stop_on") return "it belongs in [observe]";
    if (!table.empty() && (key == "preset" || key == "isolation" || key == "warm" || key == "version")) {
        return "it belongs at the top, before the first table";
    }
    return suggest(key, known);
}

void for_each_entry(const Entry& table, const std::function<void(const std::string&, const Entry&)>& visit) {
    if (!table.node.is_table()) table.expected("a table of keys");
    for (const auto& [key, node] : *table.node.as_table()) {
        const std::string name{key.str()};
        visit(name, {node, (table.key.empty() ? "" : table.key + ".") + sys::escape_controls(name)});
    }
}

/// Runs the readers in their own order, so that a preset comes before what overrides it.
void read_table(const Entry& table, const Readers& readers) {
    std::vector<std::string> known;
    for (const auto& reader : readers) known.push_back(reader.first);
    for_each_entry(table, [&](const std::string& key, const Entry& entry) {
        if (std::ranges::count(known, key) > 0) return;
        throw PolicyError{fmt::format("{}unknown key {}{}; {}", line_of(entry.node), policy::quoted(key),
                                      table.key.empty() ? "" : " in [" + table.key + "]",
                                      advice_for(key, table.key, known))};
    });
    for (const auto& reader : readers) {
        for_each_entry(table, [&](const std::string& key, const Entry& entry) {
            if (key == reader.first) reader.second(entry);
        });
    }
}

/// A lone value stands for a list of one.
void for_each_item(const Entry& list, const std::function<void(const Entry&)>& visit) {
    if (!list.node.is_array()) return visit(list);
    for (const auto& item : *list.node.as_array()) visit({item, list.key});
}

std::string text_of(const Entry& entry) {
    if (!entry.node.is_string()) entry.expected("text in quotes");
    return entry.node.as_string()->get();
}

std::string word_of(const Entry& entry, std::string_view expected) {
    if (const auto* whole = entry.node.as_integer()) return std::to_string(whole->get());
    if (const auto* real = entry.node.as_floating_point()) return fmt::format("{:.9f}", real->get());
    if (!entry.node.is_string()) entry.expected(expected);
    return sys::lowercase(sys::trim(text_of(entry)));
}

double number_of(const Entry& entry, std::string_view expected) {
    const auto word = word_of(entry, expected);
    double number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error != std::errc{} || end != word.data() + word.size()) entry.expected(expected);
    return number;
}

/// `names` are other words that the key takes, to suggest.
template <class Enum>
Enum choice_of(const Entry& entry, std::initializer_list<Enum> choices, std::vector<std::string> names = {}) {
    const auto word = word_of(entry, "a name in quotes");
    for (const Enum choice : choices) {
        if (names.emplace_back(to_string(choice)) == word) return choice;
    }
    return entry.located([&]() -> Enum {
        throw PolicyError{fmt::format("{} is not available; {}", policy::quoted(word), suggest(word, names))};
    });
}

void read(const Entry& entry, bool& flag) {
    constexpr std::string_view expected = "true or false";
    const auto word =
        entry.node.is_boolean() ? fmt::to_string(entry.node.value_or(false)) : word_of(entry, expected);
    if (word != "true" && word != "false") entry.expected(expected);
    flag = word == "true";
}

void read(const Entry& entry, Duration& time) {
    const auto word = word_of(entry, R"(a time such as "30s", or "none")");
    time = entry.located([&] { return parse_duration(word); });
}

void read(const Entry& entry, ByteSize& size) {
    auto word = word_of(entry, R"(a size such as "512MiB", or "none")");
    if (entry.key == "limits.disk_io" && word.ends_with("/s")) word.resize(word.size() - 2);
    size = entry.located([&] { return parse_size(word); });
}

void read(const Entry& entry, double& number) {
    number = number_of(entry, R"(a number, or "none")");
}

void read(const Entry& entry, std::uint64_t& count) {
    constexpr std::string_view expected = R"(a positive whole number, or "none")";
    const double number = number_of(entry, expected);
    if (number != std::floor(number) || number < 0 || number > 1e15) entry.expected(expected);
    count = static_cast<std::uint64_t>(number);
}

void read(const Entry& entry, fs::path& path) {
    const auto text = text_of(entry);
    path = entry.located([&] { return host_path(text, entry.folder()); });
}

template <class Value>
void read(const Entry& entry, std::optional<Value>& limit) {
    if (entry.node.is_string() && word_of(entry, "") == "none") return limit.reset();
    read(entry, limit.emplace());
}

void read_command(const Entry& entry, std::vector<std::string>& command) {
    if (!entry.node.is_array()) entry.expected(R"(a list of arguments, such as ["ruby", "{source}"])");
    for_each_item(entry, [&](const Entry& item) { command.push_back(text_of(item)); });
}

void read_limits(const Entry& table, Limits& limits) {
    Readers readers;
    for_each_limit(limits, [&](const char* key, auto& member) {
        readers.emplace_back(key, [key, &member](const Entry& entry) {
            read(entry, member);
            entry.located([&] { check_limit(key, member); });
        });
    });
    read_table(table, readers);
}

void read_filesystem(const Entry& table, Filesystem& filesystem) {
    const auto add_path = [&](const Entry& item) {
        const auto spec = text_of(item);
        item.located(
            [&] { check_read_path(filesystem.read.emplace_back(parse_read_path(spec, item.folder()))); });
    };
    const auto add_pattern = [&](const Entry& item) {
        filesystem.hide.push_back(text_of(item));
        item.located([&] { check_pattern(filesystem.hide.back()); });
    };
    read_table(table, {
                          {"read", [&](const Entry& entry) { for_each_item(entry, add_path); }},
                          {"hide", [&](const Entry& entry) { for_each_item(entry, add_pattern); }},
                          {"proc", [&](const Entry& entry) { read(entry, filesystem.proc); }},
                          {"execute",
                           [&](const Entry& entry) {
                               filesystem.execute = choice_of(entry, {Execute::all, Execute::runtime});
                           }},
                      });
}

void read_stop_on(const Entry& entry, std::optional<Severity>& stop_on) {
    if (word_of(entry, R"("never", or a severity)") == "never") return stop_on.reset();
    stop_on = choice_of(entry, {Severity::low, Severity::high, Severity::critical}, {"never"});
}

void read_observe(const Entry& table, Observe& observe) {
    read_table(table, {
                          {"enabled", [&](const Entry& entry) { read(entry, observe.enabled); }},
                          {"reads", [&](const Entry& entry) { read(entry, observe.reads); }},
                          {"stop_on", [&](const Entry& entry) { read_stop_on(entry, observe.stop_on); }},
                      });
}

void read_environment(const Entry& table, Environment& environment) {
    for_each_entry(table, [&](const std::string& name, const Entry& entry) {
        environment[name] = entry.node.is_integer() ? word_of(entry, "") : text_of(entry);
        entry.located([&] { check_variable(name, environment[name]); });
    });
}

void read_languages(const Entry& table, std::map<std::string, Language>& languages) {
    for_each_entry(table, [&](const std::string& name, const Entry& row) {
        Language& language = languages[name];
        const auto add_path = [&](const Entry& item) { read(item, language.expose.emplace_back()); };
        read_table(row, {
                            {"file", [&](const Entry& entry) { language.file = text_of(entry); }},
                            {"compile", [&](const Entry& entry) { read_command(entry, language.compile); }},
                            {"run", [&](const Entry& entry) { read_command(entry, language.run); }},
                            {"expose", [&](const Entry& entry) { for_each_item(entry, add_path); }},
                        });
        row.located([&] { check_language(name, language); });
    });
}

void read_version(const Entry& entry) {
    if (number_of(entry, "1") != 1) entry.expected("1; a later version needs a later agentbox");
}

void read_isolation(const Entry& entry, std::vector<Isolation>& levels) {
    levels.clear();
    for_each_item(entry, [&](const Entry& item) {
        levels.push_back(choice_of(item, {Isolation::container, Isolation::process}));
    });
}

}  // namespace

Policy read_policy(const toml::table& document) {
    Policy policy;
    const auto presets = {Preset::standard, Preset::strict, Preset::large};
    read_table({document, ""},
               {
                   {"version", read_version},
                   {"preset", [&](const Entry& entry) { policy = Policy{choice_of(entry, presets)}; }},
                   {"isolation", [&](const Entry& entry) { read_isolation(entry, policy.isolation); }},
                   {"warm", [&](const Entry& entry) { read(entry, policy.warm); }},
                   {"limits", [&](const Entry& entry) { read_limits(entry, policy.limits); }},
                   {"filesystem", [&](const Entry& entry) { read_filesystem(entry, policy.filesystem); }},
                   {"observe", [&](const Entry& entry) { read_observe(entry, policy.observe); }},
                   {"environment", [&](const Entry& entry) { read_environment(entry, policy.environment); }},
                   {"languages", [&](const Entry& entry) { read_languages(entry, policy.languages); }},
               });
    policy.validate();
    return policy;
}

}  // namespace agentbox::policy
