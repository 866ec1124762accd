#include "model/policy/reader.hpp"

#include "base/sys/errors.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/entry.hpp"
#include "model/policy/platform.hpp"
#include "model/policy/read_path.hpp"

namespace agentbox::policy {
namespace {

void read_command(const Entry& entry, std::vector<std::string>& command) {
    if (!entry.node.is_array()) entry.expected(R"(a list of arguments, such as ["ruby", "{source}"])");
    read(entry, command);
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
                          into("proc", filesystem.proc),
                          into("image", filesystem.image),
                          into("image_size", filesystem.image_size),
                          checked("programs", filesystem.programs, check_programs),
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
                          into("enabled", observe.enabled),
                          into("reads", observe.reads),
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
                            into("file", language.file),
                            {"compile", [&](const Entry& entry) { read_command(entry, language.compile); }},
                            {"run", [&](const Entry& entry) { read_command(entry, language.run); }},
                            {"expose", [&](const Entry& entry) { for_each_item(entry, add_path); }},
                        });
        row.located([&] { check_language(name, language); });
    });
}

void read_microvm(const Entry& table, Microvm& microvm) {
    const auto choose = [&](const Entry& entry) {
        microvm.accelerator = choice_of(entry, {Accelerator::kvm, Accelerator::emulated});
    };
    read_table(table, {{"accelerator", choose}});
}

void read_remote(const Entry& table, Remote& remote) {
    read_table(table, {into("url", remote.url), into("token_env", remote.token_env), into("ca", remote.ca),
                       into("insecure", remote.insecure)});
}

void read_isolation(const Entry& entry, std::vector<Isolation>& levels) {
    levels.clear();
    for_each_item(entry, [&](const Entry& item) { levels.push_back(level_of(item)); });
}

}  // namespace

void read_version(const Entry& entry) {
    if (number_of(entry, "1") != 1) entry.expected("1; a later version needs a later agentbox");
}

void read_limits(const Entry& table, Limits& limits) {
    Readers readers;
    for_each_limit(limits, adding_limits_to(readers));
    read_table(table, readers);
}

Policy read_policy(const toml::table& document) {
    Policy policy;
    const auto presets = {Preset::standard, Preset::strict, Preset::large};
    read_table({document, ""},
               {
                   {"version", read_version},
                   {"preset", [&](const Entry& entry) { policy = Policy{choice_of(entry, presets)}; }},
                   {"isolation", [&](const Entry& entry) { read_isolation(entry, policy.isolation); }},
                   into("warm", policy.warm),
                   {"limits", [&](const Entry& entry) { read_limits(entry, policy.limits); }},
                   {"filesystem", [&](const Entry& entry) { read_filesystem(entry, policy.filesystem); }},
                   {"observe", [&](const Entry& entry) { read_observe(entry, policy.observe); }},
                   {"environment", [&](const Entry& entry) { read_environment(entry, policy.environment); }},
                   {"languages", [&](const Entry& entry) { read_languages(entry, policy.languages); }},
                   {"network", [&](const Entry& entry) { read_network(entry, policy.network); }},
                   {"secrets", [&](const Entry& entry) { read_secrets(entry, policy.secrets); }},
                   {"data_loss", [&](const Entry& entry) { read_data_loss(entry, policy.data_loss); }},
                   {"packages",
                    [&](const Entry& entry) {
                        read_table(entry, {checked("approved", policy.packages.approved, check_packages)});
                    }},
                   {"scan", [&](const Entry& entry) { read_scan(entry, policy.scan); }},
                   {"risk", [&](const Entry& entry) { read_risk(entry, policy.risk); }},
                   {"provisional", [&](const Entry& entry) { read_provisional(entry, policy.provisional); }},
                   {"tenants", [&](const Entry& entry) { read_tenants(entry, policy.tenants); }},
                   {"microvm", [&](const Entry& entry) { read_microvm(entry, policy.microvm); }},
                   {"remote", [&](const Entry& entry) { read_remote(entry, policy.remote); }},
               });
    policy.validate();
    return policy;
}

}  // namespace agentbox::policy
