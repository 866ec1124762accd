#include "model/policy/entry.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/read_path.hpp"

namespace agentbox::policy {
namespace {

std::vector<std::string> limit_keys() {
    std::vector<std::string> keys;
    const Limits limits;
    for_each_limit(limits, [&](const char* key, const auto&) { keys.emplace_back(key); });
    return keys;
}

std::string advice_for_key(const std::string& key, const std::string& table,
                           const std::vector<std::string>& known) {
    if (table.empty() && std::ranges::count(known, "name") > 0) {  // A manifest.
        if (key == "hosts" || key == "network") return R"(a manifest lists hosts as allow = ["example.com"])";
        if (key == "paths" || key == "filesystem") return R"(a manifest lists paths as read = ["./data"])";
    }
    if (table == "provisional" || table.starts_with("tenants.")) return sys::suggest(key, known);
    if (table != "limits" && std::ranges::count(limit_keys(), key) > 0) return "it belongs in [limits]";
    if (table != "filesystem" && key == "read") return "it belongs in [filesystem]";
    if (table.empty() && key == "allow") return "it belongs in [network]";
    if (table.starts_with("secrets.") && key == "value")
        return "a policy never holds one; use from_env or from_file";
    if (table != "observe" && key == "stop_on") return "it belongs in [observe]";
    if (!table.empty() && (key == "preset" || key == "isolation" || key == "warm" || key == "version")) {
        return "it belongs at the top, before the first table";
    }
    return sys::suggest(key, known);
}

}  // namespace

std::string line_of(const toml::node& node) {
    const auto& source = node.source();
    if (source.begin.line == 0) return "";
    return sys::format("{}{}: ", source.path ? *source.path + ":" : "line ", source.begin.line);
}

void for_each_entry(const Entry& table, const std::function<void(const std::string&, const Entry&)>& visit) {
    if (!table.node.is_table()) table.expected("a table of keys");
    for (const auto& [key, node] : *table.node.as_table()) {
        const std::string name{key.str()};
        visit(name, {node, (table.key.empty() ? "" : table.key + ".") + sys::escape_controls(name)});
    }
}

void read_table(const Entry& table, const Readers& readers) {
    std::vector<std::string> known;
    for (const auto& reader : readers) known.push_back(reader.first);
    for_each_entry(table, [&](const std::string& key, const Entry& entry) {
        if (std::ranges::count(known, key) > 0) return;
        throw PolicyError{sys::format("{}unknown key {}{}; {}", line_of(entry.node), sys::quoted(key),
                                      table.key.empty() ? "" : " in [" + table.key + "]",
                                      advice_for_key(key, table.key, known))};
    });
    for (const auto& reader : readers) {
        for_each_entry(table, [&](const std::string& key, const Entry& entry) {
            if (key == reader.first) reader.second(entry);
        });
    }
}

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
    if (const auto* real = entry.node.as_floating_point()) return sys::format("{:.9f}", real->get());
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

void read(const Entry& entry, bool& flag) {
    constexpr std::string_view expected = "true or false";
    const auto word =
        entry.node.is_boolean() ? sys::format("{}", entry.node.value_or(false)) : word_of(entry, expected);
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

void read(const Entry& entry, std::filesystem::path& path) {
    const auto text = text_of(entry);
    path = entry.located([&] { return host_path(text, entry.folder()); });
}

void read(const Entry& entry, std::string& text) {
    text = text_of(entry);
}

void read(const Entry& entry, std::vector<std::string>& list) {
    list.clear();
    for_each_item(entry, [&](const Entry& item) { list.push_back(text_of(item)); });
}

}  // namespace agentbox::policy
