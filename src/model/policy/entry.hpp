#pragma once

#include <filesystem>
#include <functional>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/reader.hpp"

// Reading the values of a document, with errors that say where each stands.
namespace agentbox::policy {

/// "policy.toml:7: ", or nothing for a value that came from no text.
std::string line_of(const toml::node& node);

/// A value, and the dotted key that leads to it.
struct Entry {
    const toml::node& node;
    std::string key;

    template <class Action>
    auto located(Action action) const {
        return sys::at_place(line_of(node) + key, action);
    }
    [[noreturn]] void expected(std::string_view what) const {
        throw PolicyError{sys::format("{}{}: expected {}", line_of(node), key, what)};
    }
    [[nodiscard]] std::filesystem::path folder() const {
        return node.source().path ? std::filesystem::path{*node.source().path}.parent_path()
                                  : std::filesystem::path{};
    }
};

using Readers = std::vector<std::pair<std::string, std::function<void(const Entry&)>>>;

void for_each_entry(const Entry& table, const std::function<void(const std::string&, const Entry&)>& visit);

/// Runs the readers in their own order, so that a preset comes before what overrides it.
void read_table(const Entry& table, const Readers& readers);

/// A lone value stands for a list of one.
void for_each_item(const Entry& list, const std::function<void(const Entry&)>& visit);

std::string text_of(const Entry& entry);
std::string word_of(const Entry& entry, std::string_view expected);
double number_of(const Entry& entry, std::string_view expected);

/// `names` are other words that the key takes, to suggest.
template <class Enum>
Enum choice_of(const Entry& entry, std::initializer_list<Enum> choices, std::vector<std::string> names = {}) {
    const auto word = word_of(entry, "a name in quotes");
    for (const Enum choice : choices) {
        if (names.emplace_back(to_string(choice)) == word) return choice;
    }
    return entry.located([&]() -> Enum {
        throw PolicyError{
            sys::format("{} is not available; {}", sys::quoted(word), sys::suggest(word, names))};
    });
}

void read(const Entry& entry, bool& flag);
void read(const Entry& entry, Duration& time);
void read(const Entry& entry, ByteSize& size);
void read(const Entry& entry, double& number);
void read(const Entry& entry, std::uint64_t& count);
void read(const Entry& entry, std::filesystem::path& path);
void read(const Entry& entry, std::string& text);
void read(const Entry& entry, std::vector<std::string>& list);

template <class Value>
void read(const Entry& entry, std::optional<Value>& limit) {
    if (entry.node.is_string() && word_of(entry, "") == "none") return limit.reset();
    read(entry, limit.emplace());
}

/// A row of Readers that reads a key into its member.
template <class Value>
Readers::value_type into(const char* key, Value& member) {
    return {key, [&member](const Entry& entry) { read(entry, member); }};
}

/// The same, and then checks it.
template <class Value, class Check>
Readers::value_type checked(const char* key, Value& member, Check check) {
    return {key, [&member, check](const Entry& entry) {
                read(entry, member);
                entry.located([&] { check(member); });
            }};
}

/// A visitor for for_each_limit and its like.
inline auto adding_limits_to(Readers& readers) {
    return [&readers](const char* key, auto& member) {
        readers.push_back(checked(key, member, [key](const auto& value) { check_limit(key, value); }));
    };
}

// In reader.cpp.
void read_version(const Entry& entry);
void read_limits(const Entry& table, Limits& limits);

// In platform_reader.cpp.
Isolation level_of(const Entry& entry);
void read_scan(const Entry& table, Scan& scan);
void read_risk(const Entry& table, Risk& risk);
void read_provisional(const Entry& table, Provisional& provisional);
void read_tenants(const Entry& table, std::map<std::string, Quota>& tenants);

// In network_reader.cpp.
void read_rules(const Entry& list, std::vector<NetworkRule>& rules);
void read_network(const Entry& table, Network& network);
void read_secrets(const Entry& table, std::map<std::string, Secret>& secrets);
void read_data_loss(const Entry& table, DataLoss& data_loss);

}  // namespace agentbox::policy
