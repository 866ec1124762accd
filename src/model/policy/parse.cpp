// Parses text into a TOML document, which reader.cpp turns into a Policy or a Manifest.

#include <algorithm>

#include <agentbox/job.hpp>
#include <nlohmann/json.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "model/policy/loaded_files.hpp"
#include "model/policy/reader.hpp"

namespace agentbox {
namespace {

constexpr int deepest_nesting = 8;
constexpr std::ptrdiff_t most_dots_in_a_line = 2000;

void check_size(std::string_view text, std::string_view name) {
    if (text.size() > bounds::policy.bytes) {
        throw PolicyError{
            sys::format("{} is larger than {}, the most for a policy", name, to_string(bounds::policy))};
    }
}

/// toml++ bounds the nesting of values but not of dotted keys, and recurses over both.
void check_key_depth(std::string_view text, std::string_view name) {
    for (const auto line : sys::split(text, "\n")) {
        if (std::ranges::count(line, '.') > most_dots_in_a_line) {
            throw PolicyError{sys::format("{} has a line with thousands of dots; split it up", name)};
        }
    }
}

std::string_view line_at(std::string_view text, std::size_t number) {
    while (number-- > 1 && text.find('\n') != std::string_view::npos) text.remove_prefix(text.find('\n') + 1);
    return text.substr(0, text.find('\n'));
}

std::string advice_for_line(std::string_view line) {
    if (line.find('\0') != std::string_view::npos) return "; save it as UTF-8";
    if (line.find("“") != std::string_view::npos || line.find("‘") != std::string_view::npos) {
        return "; use straight quotes";
    }
    if (line.find("\u00A0") != std::string_view::npos) return "; replace the no-break space with a plain one";
    const auto equals = line.find('=');
    if (equals == std::string_view::npos)
        return line.find(':') == std::string_view::npos ? "" : "; write key = value";
    const auto value = sys::trim(line.substr(equals + 1, line.find('#', equals) - equals - 1));
    if (value.empty() || value.find_first_of("\"'[{") != std::string_view::npos) return "";
    return sys::format("; if that is text, put it in quotes: {} = {}",
                       sys::escape_controls(sys::trim(line.substr(0, equals))), sys::quoted(value));
}

toml::table parse_document(std::string_view bytes, const std::string& file) {
    const auto name = file.empty() ? "the text" : file;
    check_size(bytes, name);
    const auto text = sys::plain_text(bytes);
    check_key_depth(text, name);
    try {
        return toml::parse(text, std::string_view{file});
    } catch (const toml::parse_error& error) {
        const auto line = error.source().begin.line;
        const bool is_repeat = error.description().find("redefine") != std::string_view::npos;
        throw PolicyError{sys::format("{}{}: {}{}", file.empty() ? "line " : file + ":", line,
                                      sys::escape_controls(error.description()),
                                      is_repeat ? "; keep one" : advice_for_line(line_at(text, line)))};
    }
}

void apply_override(toml::table& document, std::string_view assignment) {
    const auto equals = assignment.find('=');
    const auto keys = sys::split(sys::trim(assignment.substr(0, equals)), ".");
    if (equals == std::string_view::npos || keys.empty() || keys.size() > deepest_nesting) {
        throw PolicyError{
            sys::format("{} is not TABLE.KEY=VALUE, as in limits.memory=1GiB", sys::quoted(assignment))};
    }
    toml::table* table = &document;
    for (auto key = keys.begin(); key + 1 != keys.end(); ++key) {
        table = table->emplace<toml::table>(*key).first->second.as_table();
        if (table == nullptr) throw PolicyError{sys::format("{} is not a table", sys::quoted(*key))};
    }
    // The reader takes any plain value as text. Only lists and quoted text need TOML's own syntax.
    const auto value = assignment.substr(equals + 1);
    if (keys.front() == "environment" || !(value.starts_with('[') || value.starts_with('"'))) {
        table->insert_or_assign(keys.back(), std::string{value});
        return;
    }
    const auto parsed = sys::at_place(sys::quoted(assignment),
                                      [&] { return parse_document(sys::format("value = {}", value), ""); });
    table->insert_or_assign(keys.back(), *parsed.get("value"));  // A copied node has no source line.
}

Policy from_document(toml::table document, const std::vector<std::string>& overrides) {
    for (const auto& assignment : overrides) apply_override(document, assignment);
    return policy::read_policy(document);
}

void append_converted(const nlohmann::json& value, toml::array& to) {
    if (value.is_object()) {
        toml::table table;
        for (const auto& item : value.items()) {
            toml::array converted;
            append_converted(item.value(), converted);
            table.insert(item.key(), std::move(converted.front()));
        }
        to.push_back(std::move(table));
    } else if (value.is_array()) {
        toml::array list;
        for (const auto& item : value) append_converted(item, list);
        to.push_back(std::move(list));
    } else if (value.is_null()) {
        to.push_back(policy::JsonNull{});
    } else if (value.is_boolean()) {
        to.push_back(value.get<bool>());
    } else if (value.is_number_float()) {
        to.push_back(value.get<double>());
    } else if (value.is_string()) {
        to.push_back(value.get<std::string>());
    } else {
        to.push_back(value.dump());
    }
}

toml::table load_document(const std::filesystem::path& file) {
    std::string bytes;
    try {
        bytes = sys::read_all(sys::open_path(file, O_RDONLY).get(), bounds::policy.bytes);
    } catch (const std::system_error& error) {
        if (error.code() == std::errc::no_such_file_or_directory)
            throw PolicyError{sys::explain_missing(file)};
        throw PolicyError{
            sys::format("cannot read the policy {}: {}", file.native(), error.code().message())};
    }
    policy::note_loaded_file(file);
    return parse_document(bytes, file);
}

toml::table convert_document(std::string_view json) {
    check_size(json, "the text");
    const auto bound_depth = [](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
        if (depth > deepest_nesting) throw PolicyError{"the policy is nested deeper than any key goes"};
        return true;
    };
    toml::array converted;
    try {
        append_converted(nlohmann::json::parse(json, bound_depth), converted);
    } catch (const nlohmann::json::exception& error) {
        throw PolicyError{sys::format("the policy is not JSON: {}", sys::escape_controls(error.what()))};
    }
    if (!converted.front().is_table()) throw PolicyError{"a policy in JSON is an object"};
    return std::move(*converted.front().as_table());
}

}  // namespace

Policy Policy::load(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
    return from_document(load_document(file), overrides);
}

Policy Policy::from_toml(std::string_view text, const std::vector<std::string>& overrides) {
    return from_document(parse_document(text, ""), overrides);
}

Policy Policy::from_json(std::string_view text) {
    return policy::read_policy(convert_document(text));
}

Manifest Manifest::load(const std::filesystem::path& file) {
    return policy::read_manifest(load_document(file));
}

Manifest Manifest::from_toml(std::string_view text) {
    return policy::read_manifest(parse_document(text, ""));
}

Manifest Manifest::from_json(std::string_view text) {
    return policy::read_manifest(convert_document(text));
}

}  // namespace agentbox
