#include "cli/policy_flags.hpp"

#include <filesystem>

#include <CLI/CLI.hpp>
#include <agentbox/error.hpp>
#include <agentbox/result.hpp>

namespace agentbox::cli {

void add_repeatable(CLI::App& command, const char* flag, const char* value_name,
                    const std::function<void(const std::string&)>& take, const char* help) {
    command.add_option(flag)->description(help)->type_name(value_name)->take_all()->each(take);
}

void PolicyFlags::add_file_to(CLI::App& command) {
    command.add_option("--policy", file_, "A policy in TOML")->type_name("FILE");
    add_repeatable(command, "--set", "TABLE.KEY=VALUE", append_to(overrides_), "Set any key of the policy");
}

void PolicyFlags::add_to(CLI::App& command) {
    const auto shorthand = [&](const char* flag, const char* value_name, const std::string& key,
                               const char* help) {
        const auto set = [this, key](const std::string& value) { overrides_.push_back(key + "=" + value); };
        command.add_option_function<std::string>(flag, set, help)->type_name(value_name);
    };
    shorthand("--preset", "NAME", "preset", "default, strict, large or task");
    shorthand("--image", "NAME", "filesystem.image", "A stored image, or the path of one");
    shorthand("--user", "NAME", "user", "Who programs run as, such as root");
    shorthand("--isolation", "LEVEL", "isolation", "container, process, gvisor, microvm, wasm or remote");
    shorthand("--timeout", "T", "limits.timeout", "Wall-clock limit, such as 30s");
    shorthand("--memory", "SIZE", "limits.memory", "Memory limit, such as 256MiB");
    add_repeatable(command, "--read", "PATH[:AT]", append_to(read_), "Show a file or folder, read-only");
    add_repeatable(command, "--write", "PATH[:AT]", append_to(write_),
                   "Show a folder that gets what is written in it");
    add_repeatable(command, "--allow", "HOST[:PORT]", append_to(allow_), "Allow HTTPS to a host");
    add_repeatable(command, "--env", "K=V", append_to(variables_), "Set a variable in the cell");
    add_file_to(command);  // Last, so that --set is applied after the shorthands.
}

void add_preload(CLI::App& command, std::vector<std::string>& modules) {
    command.add_option("--preload", modules, "Import a Python module once, before any call")
        ->type_name("MODULE")
        ->allow_extra_args(false);
}

Policy PolicyFlags::to_policy() const {
    Policy policy = file_ ? Policy::load(*file_, overrides_) : Policy::from_toml("", overrides_);
    policy.filesystem.read.insert(policy.filesystem.read.end(), read_.begin(), read_.end());
    policy.filesystem.write.insert(policy.filesystem.write.end(), write_.begin(), write_.end());
    policy.network.allow.insert(policy.network.allow.end(), allow_.begin(), allow_.end());
    for (const auto& variable : variables_) {
        const auto equals = variable.find('=');
        if (equals == std::string::npos) {
            throw PolicyError{"--env: \"" + printable(variable) +
                              "\" has no value. Nothing is inherited, so write K=V"};
        }
        policy.environment[variable.substr(0, equals)] = variable.substr(equals + 1);
    }
    policy.validate();
    return policy;
}

Policy PolicyFlags::to_policy_for_images() const {
    if (Policy policy = to_policy(); policy.preset() != Preset::standard) return policy;
    PolicyFlags flags = *this;
    flags.overrides_.emplace_back("preset=task");
    return flags.to_policy();
}

Policy PolicyFlags::to_policy_for_interpreter() const {
    PolicyFlags flags = *this;
    if (!file_)
        flags.overrides_.insert(flags.overrides_.begin(), "preset=large");  // A later one replaces it.
    return flags.to_policy();
}

/// A timeout that is set stays the same under another preset.
bool PolicyFlags::leaves_timeout_unset(const Policy& policy) const try {
    if (file_ && !std::filesystem::is_regular_file(*file_)) return false;  // A pipe cannot be read again.
    PolicyFlags flags = *this;
    flags.overrides_.emplace_back(policy.preset() == Preset::large ? "preset=default" : "preset=large");
    return flags.to_policy().limits.timeout != policy.limits.timeout;
} catch (const PolicyError&) {
    return false;
}

Sources PolicyFlags::sources() const {
    const Policy whole = to_policy();
    Sources sources;
    try {
        if (file_)
            sources.emplace_back(*file_,
                                 Policy::load(*file_, {"preset=" + std::string{to_string(whole.preset())}}));
    } catch (const PolicyError&) {
        // The file is valid only together with the options.
        return {{file_.value_or("") + " or the command line", whole}};
    }
    sources.emplace_back("command line", whole);
    return sources;
}

}  // namespace agentbox::cli
