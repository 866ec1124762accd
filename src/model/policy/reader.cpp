// Fills in a Policy or Manifest from a TOML document, by the rows of keys.hpp.

#include "model/policy/reader.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/image_name.hpp"
#include "model/policy/keys.hpp"

namespace agentbox::policy {
namespace {

/// "policy.toml:7: ", or nothing for a value that came from no text.
std::string line_of(const toml::node& node) {
    const auto& source = node.source();
    if (source.begin.line == 0) return "";
    return sys::format("{}{}: ", source.path ? *source.path + ":" : "line ", source.begin.line);
}

/// A value of the document, and the dotted key that leads to it.
struct Entry {
    const toml::node& node;
    std::string key;
    Spelling spelling = Spelling::plain;

    /// Runs `action`, and prefixes any PolicyError with this value's line and key.
    template <class Action>
    auto located(Action action) const {
        return sys::at_place(line_of(node) + key, action);
    }
    [[noreturn]] void expected(std::string_view what) const {
        throw PolicyError{sys::format("{}{}: expected {}", line_of(node), key, what)};
    }
    /// Where a relative path starts.
    [[nodiscard]] std::filesystem::path folder() const {
        return node.source().path ? std::filesystem::path{*node.source().path}.parent_path()
                                  : std::filesystem::path{};
    }
    [[nodiscard]] bool is_null() const { return node.is<JsonNull>() && line_of(node).empty(); }

    [[nodiscard]] std::string text() const {
        if (!node.is_string()) expected("text in quotes");
        return node.as_string()->get();
    }
    /// A number or text, in lower case.
    [[nodiscard]] std::string word(std::string_view what) const {
        if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
        if (const auto* real = node.as_floating_point()) return sys::format("{:.9f}", real->get());
        if (!node.is_string()) expected(what);
        return sys::lowercase(sys::trim(text()));
    }
    [[nodiscard]] double number(std::string_view what) const {
        const auto digits = word(what);
        double value = 0;
        const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
        if (error != std::errc{} || end != digits.data() + digits.size()) expected(what);
        return value;
    }
    /// A lone value stands for a list of one.
    [[nodiscard]] std::vector<Entry> items() const {
        if (is_null()) return {};
        if (!node.is_array()) return {{node, key}};
        std::vector<Entry> list;
        for (const auto& item : *node.as_array()) list.push_back({item, key});
        return list;
    }
    [[nodiscard]] std::map<std::string, Entry> entries() const {
        if (!node.is_table()) expected("a table of keys");
        std::map<std::string, Entry> table;
        for (const auto& [name, value] : *node.as_table())
            table.emplace(name.str(),
                          Entry{value, (key.empty() ? "" : key + ".") + sys::escape_controls(name.str())});
        return table;
    }
};

template <class Table>
Words key_names(Words names = {}) {
    schema::for_each_field<Table>([&](const auto& key) { names.emplace_back(key.name); });
    return names;
}

std::string advice_for_key(const std::string& key, const std::string& table, const Words& known) {
    if (table.empty() && std::ranges::count(known, "name") > 0) {  // A manifest.
        if (key == "hosts" || key == "network") return R"(a manifest lists hosts as allow = ["example.com"])";
        if (key == "paths" || key == "filesystem") return R"(a manifest lists paths as read = ["./data"])";
    }
    if (table == "provisional" || table.starts_with("tenants.")) return sys::suggest(key, known);
    if (table != "limits" && std::ranges::count(key_names<Limits>(), key) > 0)
        return "it belongs in [limits]";
    if (table != "filesystem" &&
        (key == "read" || key == "write" || key == "image" || key == "storage" || key == "writable_root"))
        return "it belongs in [filesystem]";
    if (table.empty() && key == "allow") return "it belongs in [network]";
    if (table.starts_with("secrets.") && key == "value")
        return "a policy never holds one; use from_env or from_file";
    if (table != "observe" && key == "stop_on") return "it belongs in [observe]";
    if (!table.empty() && (key == "preset" || key == "isolation" || key == "warm" || key == "user" ||
                           key == "debuggers" || key == "version"))
        return "it belongs at the top, before the first table";
    return sys::suggest(key, known);
}

/// The entries of a table. Throws for a key that is not `known`.
std::map<std::string, Entry> known_entries(const Entry& table, const Words& known) {
    auto entries = table.entries();
    for (const auto& [key, entry] : entries) {
        if (std::ranges::count(known, key) == 0)
            throw PolicyError{sys::format("{}unknown key {}{}; {}", line_of(entry.node), sys::quoted(key),
                                          table.key.empty() ? "" : " in [" + table.key + "]",
                                          advice_for_key(key, table.key, known))};
    }
    return entries;
}

/// Returns the entry's word, which must be one of `choices`.
std::string choice_of(const Entry& entry, const Words& choices) {
    auto word = entry.word("a name in quotes");
    if (std::ranges::count(choices, word) > 0) return word;
    throw PolicyError{sys::format("{}{}: {} is not available; {}", line_of(entry.node), entry.key,
                                  sys::quoted(word), sys::suggest(word, choices))};
}

/// One overload of `read` for each type that a key can have. They are members so that each can call any
/// other.
struct ValueReader {
    static void read(const Entry& entry, bool& flag) {
        constexpr std::string_view expected = "true or false";
        const auto word =
            entry.node.is_boolean() ? sys::format("{}", entry.node.value_or(false)) : entry.word(expected);
        if (word != "true" && word != "false") entry.expected(expected);
        flag = word == "true";
    }

    static void read(const Entry& entry, Duration& time) {
        const auto word = entry.word(R"(a time such as "30s", or "none")");
        time = entry.located([&] { return parse_duration(word); });
    }

    static void read(const Entry& entry, ByteSize& size) {
        auto word = entry.word(R"(a size such as "512MiB", or "none")");
        if (entry.spelling == Spelling::per_second && word.ends_with("/s")) word.resize(word.size() - 2);
        size = entry.located([&] { return parse_size(word); });
    }

    static void read(const Entry& entry, double& number) { number = entry.number(R"(a number, or "none")"); }

    static void read(const Entry& entry, std::uint64_t& count) {
        constexpr std::string_view expected = R"(a positive whole number, or "none")";
        const double number = entry.number(expected);
        if (number != std::floor(number) || number < 0 || number > 1e15) entry.expected(expected);
        count = static_cast<std::uint64_t>(number);
    }

    static void read(const Entry& entry, std::string& text) {
        const bool is_none =
            entry.spelling == Spelling::none_if_empty && (entry.is_null() || entry.text() == "none");
        text = is_none ? "" : entry.text();
    }

    static void read(const Entry& entry, std::filesystem::path& path) {
        const auto text = entry.text();
        const auto parse = entry.spelling == Spelling::image ? image_source : host_path;
        path = entry.located([&] { return parse(text, entry.folder()); });
    }

    template <schema::Enumeration Enum>
    static void read(const Entry& entry, Enum& choice) {
        auto choices = schema::names_of<Enum>();
        if (entry.spelling == Spelling::never_off) std::erase(choices, "off");
        choice = schema::value_named<Enum>(choice_of(entry, choices)).value_or(choice);
    }

    static void read(const Entry& entry, std::optional<Severity>& stop_on) {
        static_cast<void>(entry.word(R"("never", or a severity)"));
        auto choices = schema::names_of<Severity>();
        choices.insert(choices.begin(), "never");
        stop_on = schema::value_named<Severity>(choice_of(entry, choices));
    }

    template <class Value>
    static void read(const Entry& entry, std::optional<Value>& limit) {
        if (entry.is_null() || (entry.node.is_string() && entry.word("") == "none")) return limit.reset();
        read(entry, limit.emplace());
    }

    /// A rule is a table, or only its host.
    static void read(const Entry& entry, NetworkRule& rule) {
        if (!entry.node.is_table()) return read(entry, rule.host);
        read_keys(known_entries(entry, key_names<NetworkRule>()), rule);
        if (rule.host.empty()) entry.expected(R"(a host in each rule, as in { host = "api.example.com" })");
    }

    template <schema::Described Table>
    static void read(const Entry& entry, Table& table) {
        read_keys(known_entries(entry, key_names<Table>()), table);
    }

    template <class Value>
    static Value read_item(const Entry& item) {
        if constexpr (std::is_same_v<Value, ReadPath>) {
            const auto spec = item.text();
            return item.located([&] { return parse_read_path(spec, item.folder()); });
        } else {
            Value value{};
            read(item, value);
            return value;
        }
    }

    // These read a key's value and check it, so that an error has the line of the item that is wrong.
    // validate() checks a list as a whole.

    template <class Value>
    static void read_checked(const Entry& entry, Value& value, void (*check)(const Value&)) {
        read(entry, value);
        if (check != nullptr) entry.located([&] { check(value); });
    }

    template <class Item>
    static void read_checked(const Entry& entry, std::vector<Item>& list,
                             void (*check)(const std::vector<Item>&)) {
        if (entry.spelling == Spelling::arguments && !entry.node.is_array() && !entry.is_null())
            entry.expected(R"(a list of arguments, such as ["ruby", "{source}"])");
        list.clear();
        if (std::is_same_v<Item, NetworkRule> && entry.node.value_or(std::string_view{}) == "none") return;
        for (const auto& item : entry.items()) {
            list.push_back(read_item<Item>(item));
            if (check != nullptr) item.located([&] { check({list.back()}); });
        }
        if (entry.spelling == Spelling::unset_if_empty && list.empty())
            entry.expected("at least one; leave the key out to allow any");
    }

    template <class Row>
    static void read_checked(const Entry& table, std::map<std::string, Row>& rows,
                             void (*check)(const std::string&, const Row&)) {
        // The factors of [risk.isolation] are fixed, and every one has a default.
        Words fixed_names;
        for (const auto& row : rows) fixed_names.push_back(row.first);
        for (const auto& named : std::is_enum_v<Row> ? known_entries(table, fixed_names) : table.entries()) {
            const Entry& entry = named.second;
            Row& row = rows[named.first];
            if constexpr (std::is_same_v<Row, std::string>) {
                row = entry.node.is_integer() ? entry.word("") : entry.text();
            } else {
                read(entry, row);
            }
            if (check != nullptr) entry.located([&] { check(named.first, row); });
        }
    }

    template <class Table>
    static void read_keys(const std::map<std::string, Entry>& entries, Table& table) {
        schema::for_each_field<Table>([&](const auto& key) {
            if (const auto found = entries.find(key.name); found != entries.end())
                read_checked({found->second.node, found->second.key, key.spelling}, table.*key.member,
                             key.check);
        });
    }
};

std::map<std::string, Entry> top_entries(const toml::table& document, const Words& known) {
    auto entries = known_entries({document, ""}, known);
    if (const auto version = entries.find("version");
        version != entries.end() && version->second.number("1") != 1)
        version->second.expected("1; a later version needs a later agentbox");
    return entries;
}

}  // namespace

Policy read_policy(const toml::table& document) {
    const auto entries = top_entries(document, key_names<Policy>({"version", "preset"}));
    auto preset = Preset::standard;
    if (entries.contains("preset")) ValueReader::read(entries.at("preset"), preset);
    Policy policy{preset};
    if (entries.contains("user")) policy.image_user = false;
    ValueReader::read_keys(entries, policy);
    policy.validate();
    return policy;
}

Manifest read_manifest(const toml::table& document) {
    Manifest manifest;
    ValueReader::read_keys(top_entries(document, key_names<Manifest>({"version"})), manifest);
    manifest.validate();
    return manifest;
}

}  // namespace agentbox::policy
