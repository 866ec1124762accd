// What a tool, or a server's client, gets of the operator's ceiling.

#include <algorithm>

#include <agentbox/grants.hpp>

#include "base/protocol/hiding.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "model/egress/destination.hpp"
#include "model/egress/intersection.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"
#include "model/policy/platform.hpp"
#include "model/policy/write.hpp"

namespace agentbox {
namespace {

using policy::add_once;

/// Empty if it does not exist.
std::string real_path(const std::filesystem::path& path) {
    std::error_code missing;
    return std::filesystem::canonical(path, missing);
}

std::string below(const std::string& path, const std::string& folder) {
    return path.substr(std::min(path.size(), folder.size() + (folder == "/" ? 0 : 1)));
}

/// For any protocol.
std::string place_of(const NetworkRule& rule) {
    const auto pattern = egress::HostPattern::parse(rule.host);
    return egress::HostPattern{egress::Protocol::tcp, pattern.host, pattern.port()}.to_text();
}

class Intersection {
public:
    Intersection(const Policy& ceiling, const Manifest& manifest)
        : ceiling_{ceiling}, manifest_{manifest}, grant_{ceiling} {}

    Grant finish() && {
        grant_.policy.filesystem.read.clear();
        for (const auto& path : manifest_.read) add_path(path);
        narrow_network();
        narrow_secrets();
        narrow_programs();
        narrow_packages();
        narrow_limits();
        Risk& risk = grant_.policy.risk;
        risk.tier = std::max(risk.tier, manifest_.tier);
        for (const auto& ability : manifest_.may) add_once(risk.may, ability);
        return std::move(grant_);
    }

private:
    void withhold(std::string_view key, std::string_view item, std::string_view why) {
        grant_.withheld.push_back(sys::escape_controls(sys::format("{} {}: {}", key, item, why)));
    }

    void add_path(const ReadPath& wanted) {
        const auto real = real_path(wanted.host);
        if (real.empty()) return withhold("read", wanted.host.native(), "the host has no such path");
        const protocol::Hiding hiding{ceiling_.filesystem.hide};
        const bool has_own_place = wanted.at != wanted.host;
        Filesystem& granted = grant_.policy.filesystem;
        std::vector<ReadPath> parts;
        for (const auto& offered : ceiling_.filesystem.read) {
            const auto top = real_path(offered.host);
            if (top.empty()) continue;
            if (sys::is_within(real, top) && !hiding.covers(below(real, top))) {
                for (const auto& pattern : hiding.seen_from(below(real, top)))
                    add_once(granted.hide, pattern);
                return add_once(granted.read,
                                {real, has_own_place ? wanted.at : offered.at / below(real, top)});
            }
            if (top != real && sys::is_within(top, real))
                parts.emplace_back(top, has_own_place ? wanted.at / below(top, real) : offered.at);
        }
        for (const auto& part : parts) add_once(granted.read, part);
        withhold("read", wanted.host.native(),
                 parts.empty() ? "the policy does not show it" : "the policy shows only parts of it");
    }

    void narrow_network() {
        const auto& granted = grant_.policy.network.allow =
            egress::intersect(manifest_.allow, ceiling_.network.allow);
        // What it would get if every place that either side names were wide open, in the same spelling.
        std::vector<NetworkRule> open;
        for (const auto* rules : {&manifest_.allow, &ceiling_.network.allow}) {
            for (const auto& rule : *rules) open.emplace_back(place_of(rule)).internal = true;
        }
        for (const auto& wanted : egress::intersect(manifest_.allow, open)) {
            // Keeping a public address from being the host's own withholds nothing that is known here.
            auto if_public = wanted;
            if_public.public_only = true;
            if (std::ranges::count(granted, wanted) + std::ranges::count(granted, if_public) > 0) continue;
            std::vector<std::string> parts;
            for (const auto& part : egress::intersect({wanted}, granted))
                parts.push_back(policy::to_toml(part));
            withhold("allow", policy::to_toml(wanted),
                     parts.empty() ? "the policy does not allow it"
                                   : sys::format("the policy allows only {}", sys::joined(parts, ", ")));
        }
    }

    void narrow_secrets() {
        std::erase_if(grant_.policy.secrets, [&](const auto& entry) {
            return std::ranges::count(manifest_.secrets, entry.first) == 0;
        });
        for (const auto& name : manifest_.secrets) {
            if (!ceiling_.secrets.contains(name)) withhold("secrets", name, "the policy has no such secret");
        }
    }

    void narrow_programs() {
        if (manifest_.programs == std::vector<std::string>{"*"}) {
            if (ceiling_.filesystem.execute != Execute::all)
                withhold("programs", "*", "the policy allows only those in filesystem.programs");
            return;
        }
        for (const auto& program : policy::restrict_programs(grant_.policy.filesystem, manifest_.programs))
            withhold("programs", program, "it is not in filesystem.programs");
    }

    void narrow_packages() {
        std::erase_if(grant_.policy.packages.approved,
                      [&](const auto& package) { return !policy::has_package(manifest_.packages, package); });
        for (const auto& package : manifest_.packages) {
            if (!policy::has_package(ceiling_.packages.approved, package))
                withhold("packages", package, "it is not in packages.approved");
        }
    }

    /// A limit that the manifest leaves as it is by default was not asked for.
    template <class Value>
    void narrow(std::string_view key, std::optional<Value> Limits::* member) {
        auto& limit = grant_.policy.limits.*member;
        const auto& wanted = manifest_.limits.*member;
        policy::lower(limit, wanted);
        if (!limit || limit == wanted || wanted == Limits{}.*member) return;
        if constexpr (std::is_arithmetic_v<Value>) {
            withhold("limits", key, sys::format("the policy allows {}", *limit));
        } else {
            withhold("limits", key, "the policy allows " + to_string(*limit));
        }
    }

    void narrow_limits() {
        narrow("timeout", &Limits::timeout);
        narrow("cpu_time", &Limits::cpu_time);
        narrow("cpus", &Limits::cpus);
        narrow("memory", &Limits::memory);
        narrow("disk", &Limits::disk);
        narrow("disk_io", &Limits::disk_io);
        narrow("processes", &Limits::processes);
        narrow("open_files", &Limits::open_files);
        narrow("output", &Limits::output);
        narrow("session_idle", &Limits::session_idle);
        narrow("session_lifetime", &Limits::session_lifetime);
        if (manifest_.limits.require_cgroups) grant_.policy.limits.require_cgroups = true;
    }

    const Policy& ceiling_;
    const Manifest& manifest_;
    Grant grant_;
};

}  // namespace

Grant intersect(const Policy& ceiling, const Manifest& manifest) {
    manifest.validate();
    return Intersection{ceiling, manifest}.finish();
}

Grant intersect(const Policy& ceiling, const Policy& wanted) {
    Manifest manifest{.name = "client",
                      .allow = wanted.network.allow,
                      .programs = wanted.filesystem.programs,
                      .packages = wanted.packages.approved,
                      .limits = wanted.limits,
                      .tier = wanted.risk.tier,
                      .may = wanted.risk.may};
    if (wanted.filesystem.execute == Execute::all) manifest.programs = {"*"};
    Grant grant = Intersection{ceiling, manifest}.finish();
    Policy& policy = grant.policy;
    policy.filesystem.read = ceiling.filesystem.read;
    policy.secrets = ceiling.secrets;
    policy::take_stricter_walls(policy, wanted);
    policy::take_stricter_risk(policy.risk, wanted.risk);
    policy::lower(policy.network.rate, wanted.network.rate);
    policy::lower(policy.network.connections, wanted.network.connections);
    policy::lower(policy.network.upload, wanted.network.upload);
    policy::lower(policy.network.download, wanted.network.download);
    for (const auto& kind : wanted.data_loss.detect) add_once(policy.data_loss.detect, kind);
    for (const auto& pattern : wanted.data_loss.patterns) add_once(policy.data_loss.patterns, pattern);
    policy.data_loss.redact = policy.data_loss.redact || wanted.data_loss.redact;
    return grant;
}

}  // namespace agentbox
