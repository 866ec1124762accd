#include "tools/policy/dangers.hpp"

#include <algorithm>

#include <agentbox/error.hpp>
#include <agentbox/grants.hpp>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/masking/redaction.hpp"
#include "levels/traits.hpp"
#include "model/egress/rule_set.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"
#include "model/violations/judge.hpp"

namespace agentbox {
namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

constexpr std::size_t most_entries = 200'000;

bool holds_a_home(const std::string& path) {
    std::error_code missing;
    const std::string own = fs::canonical(sys::host_variable("HOME"), missing);
    return sys::parent_of(path) == "/home" || sys::is_within("/home", path) || path == "/root" ||
           (!own.empty() && sys::is_within(own, path));
}

void add_contents(Lines& dangers, const std::string& folder, const protocol::HidePatterns& hiding) {
    std::string socket;
    std::string secret;
    std::size_t seen = 0;
    std::error_code error;
    fs::recursive_directory_iterator entry{folder, fs::directory_options::skip_permission_denied, error};
    for (; entry != fs::end(entry) && ++seen <= most_entries; entry.increment(error)) {
        const std::string path = entry->path();
        std::error_code gone;
        if (hiding.covers(path.substr(folder.size()))) {
            entry.disable_recursion_pending();
        } else if (fs::is_socket(entry->symlink_status(gone))) {
            if (socket.empty()) socket = path;
        } else if (secret.empty() && violations::is_sensitive(path)) {
            secret = path;
        }
    }
    if (!socket.empty()) dangers.push_back(sys::format("it holds a socket, {}", sys::quoted(socket)));
    if (!secret.empty())
        dangers.push_back(sys::format("it holds credentials, such as {}", sys::quoted(secret)));
    if (error || seen > most_entries)
        dangers.emplace_back("it is too large or unsteady to be searched to the end");
}

void add_network(Lines& warnings, const Policy& policy) {
    const auto rules = egress::RuleSet::parsed(policy.network.allow);
    for (const auto& entry : rules) {
        const auto warn = [&](std::string_view why) {
            warnings.push_back(sys::format("network.allow {}: {}", sys::quoted(entry.rule.host), why));
        };
        if (entry.pattern.host == "*") warn("code can send what it reads to anybody; name the hosts");
        if (entry.pattern.protocol == egress::Protocol::http) warn("it is not encrypted");
        if (entry.pattern.protocol == egress::Protocol::tcp || !entry.rule.inspect)
            warn("it is not inspected, so no data-loss rule applies");
        if (entry.rule.internal && entry.pattern.host.starts_with('*'))
            warn("any name under it may lead to a private address; name the hosts");
    }
    for (const auto& [name, secret] : policy.secrets) {
        if (secret.file) warnings.push_back(sys::format("secrets.{}: code can read its value", name));
        for (const auto& host : secret.hosts) {
            const auto wanted = egress::HostPattern::parse(host);
            const auto reaches = [&](const egress::RuleSet::Entry& entry) {
                return entry.pattern.closeness(wanted.host) + wanted.closeness(entry.pattern.host) > 0;
            };
            if (std::ranges::none_of(rules, reaches))
                warnings.push_back(
                    sys::format("secrets.{}: network.allow has no rule for {}, so it is never sent there",
                                name, sys::quoted(host)));
        }
    }
}

void add_provisional(Lines& warnings, const Policy& policy) {
    if (!policy.provisional.store) return;
    std::error_code error;
    const auto store = fs::weakly_canonical(*policy.provisional.store, error);
    if (!fs::is_directory(store.parent_path(), error))
        warnings.emplace_back("provisional.store: its folder does not exist, so every call is refused");
    if (std::ranges::any_of(policy.filesystem.read, [&](const ReadPath& path) {
            return sys::is_within(store.native(), fs::weakly_canonical(path.host, error).native());
        }))
        warnings.emplace_back(
            "provisional.store: it is in filesystem.read, so calls are refused unless its folder is hidden");
    if (!policy.network.allow.empty() && !policy.provisional.network)
        warnings.emplace_back(
            "provisional.network: without it, a new agent that tries the allowed hosts spends its budget");
}

void add_grants(Lines& warnings, const Policy& policy) {
    if (policy::grants_root(policy))
        warnings.emplace_back(
            R"(user "root": it has no power outside the cell, but reaches more of the kernel)");
    if (policy.filesystem.writable_root)
        warnings.emplace_back(
            "filesystem.writable_root: code can replace any program or library for the rest of its cell's "
            "life");
    for (const auto& path : policy.filesystem.write)
        warnings.push_back(sys::format(
            "filesystem.write {}: code changes it with no review; run nothing from it on the host",
            sys::quoted(path.host.native())));
    if (auto warning = policy::disk_too_large_for_memory(policy)) warnings.push_back(std::move(*warning));
}

}  // namespace

Lines policy::dangers_of(const fs::path& path, const Lines& hide) {
    std::error_code error;
    const std::string real = fs::weakly_canonical(path, error);
    if (violations::is_sensitive(real) || violations::is_sensitive(path))
        return {"it is a place for credentials"};
    if (holds_a_home(real)) return {"it is or holds a home folder"};
    for (const char* place : {"/etc", "/run", "/var/lib", "/var/log", "/boot"}) {
        if (sys::is_within(place, real)) return {"it is a folder of the host's own settings or state"};
    }
    Lines dangers;
    if (fs::is_directory(real, error)) add_contents(dangers, real, protocol::HidePatterns{hide});
    return dangers;
}

Lines check(const Policy& policy) {
    policy.validate();
    Lines warnings;
    const auto add_path = [&](const std::string& key, const fs::path& path, const Lines& hide) {
        for (const auto& danger : policy::dangers_of(path, hide))
            warnings.push_back(sys::format("{} {}: {}", key, sys::quoted(path.native()), danger));
    };
    for (const auto& path : policy.filesystem.read)
        add_path("filesystem.read", path.host, policy.filesystem.hide);
    for (const auto& path : policy.filesystem.write)
        add_path("filesystem.write", path.host, policy.filesystem.hide);
    add_grants(warnings, policy::for_image(policy));
    for (const auto& [name, language] : policy.languages) {
        for (const auto& path : language.expose)
            add_path("languages." + sys::escape_controls(name) + ".expose", path, {});
    }
    add_network(warnings, policy);
    try {  // Only the module that masks text can compile the patterns.
        if (!policy.data_loss.patterns.empty()) static_cast<void>(egress::Redaction{policy.data_loss});
    } catch (const Error& error) {
        warnings.emplace_back(error.what());
    }
    add_provisional(warnings, policy);
    const Limits& limits = policy.limits;
    for (const auto& [key, is_held] : {std::pair{"timeout", limits.timeout.has_value()},
                                       {"memory", limits.memory.has_value()},
                                       {"processes", limits.processes.has_value()}}) {
        if (!is_held)
            warnings.push_back(sys::format("limits.{}: with none, one call can exhaust the host", key));
    }
    if (std::ranges::count(policy::for_risk(policy).isolation, Isolation::process) > 0)
        warnings.emplace_back(R"(isolation "process": it has no namespaces, and is the weakest level)");
    const Policy effective = policy::for_risk(policy);
    for (const auto level : effective.isolation) try {
            levels::check_policy_for(
                level, policy.provisional.store ? policy::for_provisional(effective) : effective);
        } catch (const PolicyError& error) {
            warnings.emplace_back(error.what());
        }
    if (policy.microvm.accelerator == Accelerator::emulated)
        warnings.emplace_back("microvm.accelerator: emulation is for tests, and is no boundary");
    if (policy.remote.insecure)
        warnings.emplace_back(
            "remote.insecure: the token, code and results may cross the network in the clear");
    if (!policy.filesystem.programs.empty() && policy.filesystem.execute == Execute::all)
        warnings.emplace_back(R"(filesystem.programs: it limits nothing without execute = "runtime")");
    if (!policy.observe.enabled) warnings.emplace_back("observe.enabled: blocked attempts go unreported");
    return warnings;
}

}  // namespace agentbox
