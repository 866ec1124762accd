#include "cli/job_line.hpp"

#include <cmath>

#include <fmt/format.h>
#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>
#include <agentbox/result.hpp>
#include <nlohmann/json.hpp>

namespace agentbox::cli {
namespace {

using Json = nlohmann::json;

constexpr int deepest = 8;
constexpr std::size_t longest_quote = 60;

template <class Value>
Value read(const std::string& key, const Json& value, std::string_view expected) {
    try {
        return value.get<Value>();
    } catch (const Json::type_error&) {
        throw PolicyError{fmt::format("{}: expected {}", key, expected)};
    }
}

Duration read_time(const std::string& key, const Json& value) {
    const auto text = value.is_number()
                          ? fmt::format("{:.9f}", value.get<double>())
                          : read<std::string>(key, value, R"(seconds, or text such as "500ms")");
    try {
        return text == "none" ? bounds::time : parse_duration(text);
    } catch (const PolicyError& error) {
        throw PolicyError{key + ": " + error.what()};
    }
}

void set_field(Job& job, const std::string& key, const Json& value) {
    const auto text = [&] { return read<std::string>(key, value, "text"); };
    const auto table = [&] { return read<Files>(key, value, "an object whose values are text"); };
    static const auto texts = [] {
        std::map<std::string_view, std::string Job::*> members{{"source", &Job::source},
                                                               {"language", &Job::language},
                                                               {"input", &Job::input},
                                                               {"cwd", &Job::cwd}};
        for (const auto& name : detail::job_names) members[name.key] = name.in_job;
        return members;
    }();
    if (const auto member = texts.find(key); member != texts.end()) {
        job.*member->second = text();
        if (key == "tool" && job.tool.empty()) throw PolicyError{"tool: the name is empty"};
    } else if (key == "expected") {
        job.expected = text();
    } else if (key == "compare") {
        job.compare = parse_compare(text());
    } else if (key == "argv") {
        job.argv = read<std::vector<std::string>>(key, value, "a list of text");
    } else if (key == "files") {
        job.files = table();
    } else if (key == "env") {
        job.env = table();
    } else if (key == "timeout") {
        job.timeout = read_time(key, value);
    } else if (key == "compile_timeout") {
        job.compile_timeout = read_time(key, value);
    } else if (key != "id") {
        std::string known =
            "id, source, language, input, expected, compare, argv, files, env, cwd, timeout, compile_timeout";
        for (const auto& name : detail::job_names)
            known += fmt::format("{} {}", name.is_tool() ? " or" : ",", name.key);
        throw PolicyError{
            fmt::format("unknown key \"{}\"; use {}", printable(key.substr(0, longest_quote)), known)};
    }
}

Json parse_object(const Line& line) {
    if (line.is_too_long) {
        throw PolicyError{
            fmt::format("it is longer than {}; pass data with --read", to_string(longest_job_line))};
    }
    const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
        if (depth > deepest) throw PolicyError{"it is nested too deeply for a job"};
        return true;
    };
    try {
        if (auto document = Json::parse(line.text, limit_depth); document.is_object()) return document;
    } catch (const Json::parse_error& error) {
        throw PolicyError{
            fmt::format("not JSON in UTF-8, at byte {}; each job is one object on one line", error.byte)};
    } catch (const Json::out_of_range&) {
        throw PolicyError{"a number in it is too large"};
    }
    throw PolicyError{R"(expected an object, such as {"id": 1, "source": "pass"})"};
}

Json checked_id(const Json& fields) {
    constexpr double largest_exact = 0x1p53;
    auto id = fields.value("id", Json{});
    if (id.is_structured()) throw PolicyError{"id: expected text or a number"};
    if (id.is_number_float() && std::abs(id.get<double>()) >= largest_exact) {
        throw PolicyError{"id: the number is too large to copy exactly; write it as text"};
    }
    return id;
}

}  // namespace

std::optional<Line> next_job_line(LineReader& reader) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    while (auto line = reader.next()) {
        std::string& text = line->text;
        if (line->number == 1 && (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))) {
            throw PolicyError{"the jobs are in UTF-16; save them as UTF-8"};
        }
        if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
        text.erase(text.find_last_not_of(" \t\r") + 1);
        text.erase(0, text.find_first_not_of(" \t\r"));
        if (!text.empty() || line->is_too_long) return line;
    }
    return std::nullopt;
}

std::string id_of(const Line& line) {
    try {
        return checked_id(parse_object(line)).dump(-1, ' ', true);
    } catch (const PolicyError&) {
        return "null";
    }
}

Job parse_job(const Line& line) {
    const Json fields = parse_object(line);
    checked_id(fields);
    Job job;
    for (const auto& [key, value] : fields.items()) {
        if (!value.is_null()) set_field(job, key, value);
    }
    if (job.argv.empty() && fields.value("source", Json{}).is_null()) throw PolicyError{"it has no source"};
    return job;
}

}  // namespace agentbox::cli
