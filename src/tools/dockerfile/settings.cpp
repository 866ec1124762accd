#include "tools/dockerfile/settings.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "features/images/configuration.hpp"
#include "levels/root/runtimes.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::dockerfile {
namespace {

using Settings = nlohmann::json;

/// NAME=VALUE..., or the older NAME VALUE.
std::vector<std::pair<std::string, std::string>> pairs_in(const Instruction& instruction,
                                                          const Expander& expander) {
    const auto words = raw_words(instruction.text, expander.escape);
    if (words.front().find('=') == std::string::npos) {
        if (words.size() < 2) throw PolicyError{instruction.keyword + " needs NAME=VALUE"};
        return {{expander.word(words.front()),
                 expander.word(sys::trim(instruction.text.substr(words.front().size())))}};
    }
    std::vector<std::pair<std::string, std::string>> pairs;
    for (const std::string_view word : words) {
        const auto equals = word.find('=');
        if (equals == std::string_view::npos || equals == 0)
            throw PolicyError{
                sys::format("{} is not NAME=VALUE; put a value with spaces in quotes", sys::quoted(word))};
        pairs.emplace_back(expander.word(word.substr(0, equals)), expander.word(word.substr(equals + 1)));
    }
    return pairs;
}

void set_variable(Settings& settings, const std::string& name, const std::string& value) {
    policy::check_variable(name, value);
    Settings& list = settings["Env"];
    const auto old = std::find_if(list.begin(), list.end(), [&](const Settings& each) {
        return each.get<std::string>().starts_with(name + "=");
    });
    (old == list.end() ? list.emplace_back() : *old) = name + "=" + value;
}

std::vector<std::string> shell_in(const Settings& settings) {
    const auto shell = settings.value("Shell", Settings{});
    return shell.empty() ? std::vector<std::string>{"/bin/sh", "-c"} : shell.get<std::vector<std::string>>();
}

std::vector<std::string> command_in(const Instruction& instruction, const Settings& settings) {
    if (instruction.list) return *instruction.list;
    auto command = shell_in(settings);
    command.push_back(instruction.text);
    return command;
}

Settings health_check_in(const Instruction& instruction) {
    if (sys::uppercase(instruction.text) == "NONE") return {{"Test", {"NONE"}}};
    const auto command = parse(instruction.text, "HEALTHCHECK").instructions;
    if (command.size() != 1 || command.front().keyword != "CMD")
        throw PolicyError{"HEALTHCHECK needs CMD or NONE"};
    auto test = command.front().list.value_or(std::vector{command.front().text});
    test.insert(test.begin(), command.front().list ? "CMD" : "CMD-SHELL");
    Settings check{{"Test", test}};
    const std::map<std::string, const char*> keys{{"interval", "Interval"},
                                                  {"timeout", "Timeout"},
                                                  {"start-period", "StartPeriod"},
                                                  {"start-interval", "StartInterval"}};
    for (const auto& [name, value] : instruction.flags) {
        if (name == "retries") check["Retries"] = sys::leading_number(value).value_or(0);
        if (name != "retries") check[keys.at(name)] = parse_duration(value).count();
    }
    return check;
}

void apply_setting(Settings& settings, const Instruction& instruction, const Expander& expander,
                   bool has_own_command) {
    const std::string& keyword = instruction.keyword;
    if (keyword == "ENV") {
        for (const auto& [name, value] : pairs_in(instruction, expander)) set_variable(settings, name, value);
    } else if (keyword == "LABEL") {
        for (const auto& [name, value] : pairs_in(instruction, expander)) settings["Labels"][name] = value;
    } else if (keyword == "WORKDIR") {
        const auto old = settings.value("WorkingDir", Settings{});
        const auto whole = std::filesystem::path{"/"} / (old.is_string() ? old.get<std::string>() : "") /
                           expander.word(instruction.text);
        settings["WorkingDir"] = (whole / "").lexically_normal().parent_path().native();
    } else if (keyword == "USER") {
        policy::check_user(settings["User"] = expander.word(instruction.text));
    } else if (keyword == "CMD") {
        settings["Cmd"] = command_in(instruction, settings);
    } else if (keyword == "ENTRYPOINT") {
        settings["Entrypoint"] = command_in(instruction, settings);
        if (!has_own_command) settings.erase("Cmd");  // The base image's was for its own entry point.
    } else if (keyword == "SHELL") {
        if (!instruction.list || instruction.list->empty())
            throw PolicyError{R"(SHELL needs a list, as in ["/bin/bash", "-c"])"};
        settings["Shell"] = *instruction.list;
    } else if (keyword == "EXPOSE") {
        for (const auto& port : expander.words(instruction.text))
            settings["ExposedPorts"][port.find('/') == std::string::npos ? port + "/tcp" : port] =
                Settings::object();
    } else if (keyword == "VOLUME") {
        for (const auto& path : instruction.list.value_or(raw_words(instruction.text, expander.escape)))
            settings["Volumes"][expander.word(path)] = Settings::object();
    } else if (keyword == "STOPSIGNAL") {
        settings["StopSignal"] = expander.word(instruction.text);
    } else if (keyword == "HEALTHCHECK") {
        settings["Healthcheck"] = health_check_in(instruction);
    }
}

template <class Edit>
std::string edited(const std::string& configuration, Edit edit) try {
    auto whole = Settings::parse(configuration);
    if (!whole["config"].is_object()) whole["config"] = Settings::object();
    edit(whole["config"]);
    return whole.dump();
} catch (const Settings::exception& error) {
    constexpr int not_utf8 = 316;
    throw PolicyError{error.id == not_utf8 ? "it is not UTF-8; save the file as that"
                                           : "the base image's configuration is malformed"};
}

}  // namespace

std::string starting_from(const std::string& base) {
    return edited(base, [&](Settings& settings) {
        if (!settings.value("OnBuild", Settings{}).empty())
            throw PolicyError{"the base image has ONBUILD steps, which are not supported"};
        if (!images::settings_in(base).environment.contains("PATH"))
            set_variable(settings, "PATH", sys::joined(levels::system_program_folders, ":"));
    });
}

std::string with_setting(const std::string& configuration, const Instruction& instruction,
                         const Expander& expander, bool has_own_command) {
    return edited(configuration, [&](Settings& settings) {
        apply_setting(settings, instruction, expander, has_own_command);
    });
}

std::vector<std::string> shell_of(const std::string& configuration) {
    std::vector<std::string> shell;
    edited(configuration, [&](const Settings& settings) { shell = shell_in(settings); });
    return shell;
}

}  // namespace agentbox::dockerfile
