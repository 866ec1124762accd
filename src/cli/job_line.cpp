#include "cli/job_line.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>
#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>
#include <agentbox/result.hpp>
#include <nlohmann/json.hpp>

namespace agentbox::cli {
namespace {

using Json = nlohmann::json;

constexpr std::size_t most_references = 3;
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

std::string_view marked_number(const Json& value) {
    const auto* text = value.get_ptr<const std::string*>();
    return text != nullptr && text->starts_with(dataset::number_mark)
               ? std::string_view{*text}.substr(dataset::number_mark.size())
               : "";
}

/// A table has NaN where it has no value.
bool is_missing(const Json& value) {
    return value.is_null() || marked_number(value) == "NaN";
}

bool has(const Json& fields, const std::string& key) {
    return fields.contains(key) && !is_missing(fields[key]);
}

/// A column of integers with a gap in it becomes one of floats, so 4.0 is "4".
std::string as_text(const std::string& key, const Json& value) {
    if (!marked_number(value).empty()) return std::string{marked_number(value)};
    if (value.is_object())
        throw PolicyError{fmt::format(R"({}: expected text; from pandas, write with orient="records")", key)};
    if (!value.is_number() || key == "source" || key == "language")
        return read<std::string>(key, value, "text");
    const auto text = value.dump();
    return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

Files as_table(const std::string& key, Json value) {
    if (value.is_object())
        std::erase_if(value.get_ref<Json::object_t&>(),
                      [](const auto& item) { return item.second.is_null(); });
    return read<Files>(key, value, "an object whose values are text");
}

const std::map<std::string, std::string Job::*>& text_keys() {
    static const auto texts = [] {
        std::map<std::string, std::string Job::*> members{{"source", &Job::source},
                                                          {"language", &Job::language},
                                                          {"input", &Job::input},
                                                          {"cwd", &Job::cwd}};
        for (const auto& name : detail::job_names) members[name.key] = name.in_job;
        return members;
    }();
    return texts;
}

std::vector<std::string> job_keys() {
    std::vector<std::string> keys{"expected", "compare", "argv",           "files",
                                  "env",      "timeout", "compile_timeout"};
    for (const auto& entry : text_keys()) keys.push_back(entry.first);
    return keys;
}

void set_field(Job& job, const std::string& key, const Json& value) {
    if (const auto member = text_keys().find(key); member != text_keys().end())
        job.*member->second = as_text(key, value);
    if (key == "tool" && job.tool.empty()) throw PolicyError{"tool: the name is empty"};
    if (key == "expected") job.expected = as_text(key, value);
    if (key == "compare") job.compare = parse_compare(as_text(key, value));
    if (key == "argv") job.argv = read<std::vector<std::string>>(key, value, "a list of text");
    if (key == "files") job.files = as_table(key, value);
    if (key == "env") job.env = as_table(key, value);
    if (key == "timeout") job.timeout = read_time(key, value);
    if (key == "compile_timeout") job.compile_timeout = read_time(key, value);
}

Json parse_object(const Line& line) {
    if (line.is_too_long) {
        throw PolicyError{
            fmt::format("it is longer than {}; pass data with --read", to_string(longest_job_line))};
    }
    try {
        if (auto document = Json::parse(dataset::to_standard_json(line.text)); document.is_object())
            return document;
    } catch (const Json::parse_error& error) {
        throw PolicyError{
            fmt::format("not JSON in UTF-8, at byte {}; each job is one object on one line", error.byte)};
    } catch (const Json::out_of_range&) {
        throw PolicyError{"a number in it is too large"};
    }
    throw PolicyError{R"(expected an object, such as {"id": 1, "source": "pass"})"};
}

/// As JSON. NaN and the infinities, which JSON lacks, become null.
std::string copied(const Json& value) {
    auto text = value.dump();
    for (const char* number : {"NaN", "Infinity", "-Infinity"}) {
        const auto marked = fmt::format("\"{}{}\"", dataset::number_mark, number);
        std::string rest = std::exchange(text, {});
        std::size_t done = 0;
        for (auto at = rest.find(marked); at != std::string::npos; at = rest.find(marked, done)) {
            text.append(rest, done, at - done).append("null");
            done = at + marked.size();
        }
        text.append(rest, done);
    }
    return dataset::to_python_json(text);
}

/// A column that has the name of a result's key gets "job_" before it.
std::string as_column(const std::string& key, const Json& value) {
    static const auto taken = [] {
        auto keys = Json::parse(Result{}.to_json());
        keys.update(Json::parse(Grade{}.to_json()));
        for (const char* other : {"line", "digest", "policy_digest", "error", "scan", "value"})
            keys[other] = true;
        return keys;
    }();
    return fmt::format("{}:{},", Json(taken.contains(key) ? "job_" + key : key).dump(), copied(value));
}

/// A job would run without what such a key was meant to say, and seem to have passed.
void refuse_if_mistaken(const std::string& key, const Json& fields, bool is_graded) {
    auto missing = job_keys();
    missing.insert(missing.end(), {"tests", "answer"});
    missing.insert(missing.end(), dataset::distinctive_test_keys.begin(),
                   dataset::distinctive_test_keys.end());
    std::erase_if(missing, [&](const std::string& each) {
        return fields.contains(each) || (is_graded && each == "source");
    });
    auto meant = key == "text" || key == "idx" ? "" : dataset::misspelled_key(key, missing);
    if (!is_graded && !fields.contains("expected") && key.starts_with("expect")) meant = "expected";
    if (!is_graded && !fields.contains("input") && key == "stdin") meant = "input";
    const auto name = printable(key.substr(0, longest_quote));
    if (!meant.empty())
        throw PolicyError{fmt::format(
            R"(unknown key "{0}"; did you mean "{1}"? To pass it through, give --keep {0})", name, meant)};
    for (const char* option : {"read", "write", "overlay", "policy", "limits"}) {
        if (key == option && !is_graded)
            throw PolicyError{
                fmt::format(R"(a job cannot set "{0}"; give the command that option, or --keep {0})", name)};
    }
    if (key == "checker" || key == "interactor")
        throw PolicyError{fmt::format(R"({}: it needs "tests")", key)};
}

/// The key of the answer, if the line is to be graded.
std::optional<std::string> answer_key_of(const Json& fields) {
    const auto items = fields.items();
    const bool has_tests = std::any_of(items.begin(), items.end(), [&](const auto& item) {
        return dataset::holds_tests(item.key()) && !is_missing(item.value()) &&
               (item.key() != "inputs" || fields.contains("outputs"));
    });
    if (!has_tests || has(fields, "argv") || has(fields, "expected") || has(fields, "input"))
        return std::nullopt;
    for (const char* key : {"answer", "completion"}) {
        if (fields.contains(key)) return key;
    }
    return has(fields, "ground_truth") && !has(fields, "tests") ? std::nullopt : std::optional{"source"};
}

GradeOptions grading_options(Job job, GradeOptions options) {
    options.language = std::move(job.language);
    options.timeout = job.timeout;
    options.compile_timeout = job.compile_timeout;
    options.files = std::move(job.files);
    options.env = std::move(job.env);
    std::tie(options.agent, options.tenant, options.task, options.agent_version, options.tool) =
        std::tie(job.agent, job.tenant, job.task, job.agent_version, job.tool);
    return options;
}

std::string label_of(const Json& fields) {
    for (const char* key : {"task_id", "problem_id", "question_id", "id", "name"}) {
        if (has(fields, key) && fields[key].is_primitive())
            return printable(copied(fields[key]).substr(0, longest_quote));
    }
    return {};
}

AnswersToGrade references_in(const Line& line, const Json& fields, GradeOptions options) {
    if (has(fields, "language")) options.language = as_text("language", fields["language"]);
    auto answers = reference_solutions(line.text, options.language);
    if (answers.empty())
        throw PolicyError{"it has no reference solution in " + printable(options.language) +
                          R"(; put one under "solution")"};
    answers.resize(std::min(answers.size(), most_references));
    return {std::move(answers), std::move(options)};
}

std::variant<Job, AnswersToGrade, PolicyError> work_in(const Json& fields, const LineDefaults& defaults,
                                                       std::string& columns) {
    static const auto keys = job_keys();
    const auto answer_key = answer_key_of(fields);
    const auto is_kept = [&](const std::string& key) {
        return std::ranges::count(defaults.kept_columns, key) > 0;
    };
    const auto is_of_job = [&](const std::string& key) {
        return std::ranges::count(keys, key) > 0 && !(answer_key && key == "source") && !is_kept(key);
    };
    std::vector<std::string> passed_through;
    for (const auto& [key, value] : fields.items()) {
        const bool is_of_tests =
            answer_key && (key == answer_key || dataset::holds_tests(key) || dataset::goes_with_tests(key));
        if (is_of_job(key) || key == "id" || (is_of_tests && !is_kept(key))) continue;
        columns += as_column(key, value);
        if (!is_kept(key) && key != "source" && !is_missing(value)) passed_through.push_back(key);
    }
    for (const auto& key : passed_through) refuse_if_mistaken(key, fields, answer_key.has_value());

    Job job{.language = defaults.grading.language};
    if (has(fields, "expected") && !fields["expected"].is_string()) job.compare = Compare::numbers;
    for (const auto& [key, value] : fields.items()) {
        if (is_of_job(key) && !is_missing(value)) set_field(job, key, value);
    }
    if (!answer_key && job.argv.empty() && !has(fields, "source")) {
        const bool has_answer = has(fields, "answer") || has(fields, "completion");
        throw PolicyError{has_answer ? "it has no source, or no tests for its answer" : "it has no source"};
    }
    if (!answer_key) return job;
    if (!has(fields, *answer_key)) throw PolicyError{"it has no answer"};
    auto options = grading_options(std::move(job), defaults.grading);
    options.is_reply = answer_key != "source";
    return AnswersToGrade{{read<std::string>(*answer_key, fields[*answer_key], "text")}, std::move(options)};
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
        const auto id = checked_id(parse_object(line));
        return marked_number(id).empty() ? id.dump(-1, ' ', true) : copied(id);
    } catch (const PolicyError&) {
        return "null";
    }
}

ParsedLine parse_line(const Line& line, const LineDefaults& defaults) {
    ParsedLine parsed{Job{}};
    try {
        const Json fields = parse_object(line);
        checked_id(fields);
        parsed.label = label_of(fields);
        if (defaults.checks_references) {
            parsed.work = references_in(line, fields, defaults.grading);
        } else {
            parsed.work = work_in(fields, defaults, parsed.columns);
        }
    } catch (const PolicyError& error) {
        parsed.work = error;
    }
    return parsed;
}

}  // namespace agentbox::cli
