// Narrows the operator's ceiling for a tool, a server's client or a replay, by the rules in keys.hpp.

#include <algorithm>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "model/egress/destination.hpp"
#include "model/egress/intersection.hpp"
#include "model/policy/keys.hpp"
#include "model/policy/narrowing.hpp"
#include "model/policy/write.hpp"

namespace agentbox {
namespace policy {
namespace {

template <class Value>
void add_once(std::vector<Value>& list, const std::type_identity_t<Value>& value) {
    if (std::ranges::count(list, value) == 0) list.push_back(value);
}

/// Empty if the path does not exist.
std::string real_path(const std::filesystem::path& path) {
    std::error_code missing;
    return std::filesystem::canonical(path, missing);
}

std::string path_below(const std::string& path, const std::string& folder) {
    return path.substr(std::min(path.size(), folder.size() + (folder == "/" ? 0 : 1)));
}

/// The rule's host and port, for any protocol.
std::string place_of(const NetworkRule& rule) {
    const auto pattern = egress::HostPattern::parse(rule.host);
    return egress::HostPattern{egress::Protocol::tcp, pattern.host, pattern.port()}.to_text();
}

using PathList = std::vector<ReadPath> Filesystem::*;

class Intersection {
public:
    Intersection(const Policy& ceiling, Asker asker)
        : ceiling_{ceiling}, asker_{asker}, granted_{for_image(ceiling)} {}

    /// Applies every key's rule.
    void narrow_to(const Policy& wanted) {
        narrow_keys(granted_, wanted);
        narrow_programs(wanted.filesystem);
    }

    // Only a tool chooses among the ceiling's paths and secrets.

    void keep_paths(PathList list, const std::vector<ReadPath>& wanted) {
        (granted_.filesystem.*list).clear();
        for (const auto& path : wanted) add_path(list, path);
    }

    void keep_secrets(const Words& wanted) {
        std::erase_if(granted_.secrets,
                      [&](const auto& entry) { return std::ranges::count(wanted, entry.first) == 0; });
        for (const auto& name : wanted) {
            if (!ceiling_.secrets.contains(name)) withhold("secrets", name, "the policy has no such secret");
        }
    }

    /// What was withheld is listed in the order of a manifest's keys.
    Grant finish() && {
        Grant grant{std::move(granted_)};
        schema::for_each_field<Manifest>([&](const auto& key) {
            std::ranges::move(withheld_[key.name], std::back_inserter(grant.withheld));
        });
        return grant;
    }

private:
    void withhold(const std::string& key, std::string_view item, std::string_view why) {
        if (asker_ != Asker::replay)
            withheld_[key].push_back(sys::escape_controls(sys::format("{} {}: {}", key, item, why)));
    }

    static bool is_a_grant(std::string_view key) { return key == "writable_root" || key == "debuggers"; }

    template <class Table>
    void narrow_keys(Table& table, const Table& wanted) {
        schema::for_each_field<Table>([&](const auto& key) {
            if (key.narrowing.applies_to(asker_)) narrow(key, table.*key.member, wanted.*key.member);
        });
    }

    template <class Table, class Value, Narrows how>
    void narrow(const Key<Table, Value, how>& key, Value& value, const Value& wanted) {
        if constexpr (how == Narrows::key_by_key) {
            narrow_keys(value, wanted);
        } else if constexpr (how == Narrows::to_lower) {
            lower(value, wanted);
            if constexpr (std::is_same_v<Table, Limits>)
                note_lower_limit(key.name, value, wanted, Limits{}.*key.member);
        } else if constexpr (how == Narrows::to_higher) {
            value = std::max(value, wanted);
        } else if constexpr (how == Narrows::to_true) {
            value = value || wanted;
        } else if constexpr (how == Narrows::to_false) {
            if (wanted && !value && is_a_grant(key.name))
                withhold(key.name, "true", "the policy does not allow it");
            value = value && wanted;
        } else if constexpr (how == Narrows::to_any_user_under_root) {
            if (grants_root(granted_)) value = wanted;
            if (value != wanted && wanted != Policy{}.user)
                withhold("user", wanted, "the policy's user is " + value);
        } else if constexpr (how == Narrows::to_union) {
            for (const auto& item : wanted) add_once(value, item);
        } else if constexpr (how == Narrows::to_common_packages) {
            narrow_packages(value, wanted);
        } else if constexpr (how == Narrows::to_common_rules) {
            narrow_rules(value, wanted);
        } else if constexpr (how == Narrows::to_stronger_levels) {
            raise_levels(value, wanted);
        } else {  // narrow_programs() takes `execute` and `programs` together.
            static_assert(how == Narrows::never ||
                          (how == Narrows::to_common_programs && std::is_same_v<Table, Filesystem>));
        }
    }

    template <class Value>
    void note_lower_limit(const char* name, const std::optional<Value>& limit,
                          const std::optional<Value>& wanted, const std::optional<Value>& usual) {
        if (!limit || limit == wanted) return;
        if (asker_ == Asker::replay)
            return withheld_["limits"].push_back(sys::format("a higher limits.{}", name));
        if (wanted == usual) return;  // A limit that was left at its default was not asked for.
        if constexpr (std::is_arithmetic_v<Value>) {
            withhold("limits", name, sys::format("the policy allows {}", *limit));
        } else {
            withhold("limits", name, "the policy allows " + to_string(*limit));
        }
    }

    void narrow_packages(Words& approved, const Words& wanted) {
        for (const auto& package : wanted) {
            if (!has_package(approved, package))
                withhold("packages", package, "it is not in packages.approved");
        }
        std::erase_if(approved, [&](const auto& package) { return !has_package(wanted, package); });
    }

    void narrow_programs(const Filesystem& wanted) {
        Filesystem& granted = granted_.filesystem;
        const bool allows_all = granted.execute == Execute::all;
        if (wanted.execute == Execute::all) {
            if (!allows_all) withhold("programs", "*", "the policy allows only those in filesystem.programs");
            return;
        }
        granted.execute = Execute::runtime;
        const Words allowed = std::exchange(granted.programs, {});
        for (const auto& program : wanted.programs) {
            if (allows_all || std::ranges::count(allowed, program) > 0) {
                granted.programs.push_back(program);
            } else {
                withhold("programs", program, "it is not in filesystem.programs");
            }
        }
    }

    void narrow_rules(std::vector<NetworkRule>& granted, const std::vector<NetworkRule>& asked) {
        // To compare like with like, normalize the requested rules under a ceiling that allows them all.
        std::vector<NetworkRule> open;
        for (const auto* rules : {&asked, &std::as_const(granted)}) {
            for (const auto& rule : *rules) open.emplace_back(place_of(rule)).internal = true;
        }
        granted = egress::intersect(asked, granted);
        for (const auto& wanted : egress::intersect(asked, open)) {
            // A rule that only gains public_only has lost nothing that can be known here.
            auto if_public = wanted;
            if_public.public_only = true;
            if (std::ranges::count(granted, wanted) + std::ranges::count(granted, if_public) > 0) continue;
            Words parts;
            for (const auto& part : egress::intersect({wanted}, granted)) parts.push_back(to_toml(part));
            withhold("allow", to_toml(wanted),
                     parts.empty() ? "the policy does not allow it"
                                   : sys::format("the policy allows only {}", sys::joined(parts, ", ")));
        }
    }

    static void raise_levels(std::map<std::string, Isolation>& levels,
                             const std::map<std::string, Isolation>& wanted) {
        for (const auto& [factor, level] : wanted) {
            // A client that asks for `remote` has that already, by using this server.
            if (level != Isolation::remote)
                levels[factor] = std::ranges::max(levels[factor], level, {}, strength);
        }
    }

    void add_path(PathList list, const ReadPath& wanted) {
        const char* key = list == &Filesystem::read ? "read" : "write";
        const auto real = real_path(wanted.host);
        if (real.empty()) return withhold(key, wanted.host.native(), "the host has no such path");
        const protocol::HidePatterns hiding{ceiling_.filesystem.hide};
        const bool has_own_place = wanted.at != wanted.host;
        Filesystem& granted = granted_.filesystem;
        std::vector<ReadPath> parts;
        for (const auto& offered : ceiling_.filesystem.*list) {
            const auto top = real_path(offered.host);
            if (top.empty()) continue;
            if (sys::is_within(real, top) && !hiding.covers(path_below(real, top))) {
                for (const auto& pattern : hiding.seen_from(path_below(real, top)))
                    add_once(granted.hide, pattern);
                return add_once(granted.*list,
                                {real, has_own_place ? wanted.at : offered.at / path_below(real, top)});
            }
            if (top != real && sys::is_within(top, real))
                parts.emplace_back(top, has_own_place ? wanted.at / path_below(top, real) : offered.at);
        }
        for (const auto& part : parts) add_once(granted.*list, part);
        withhold(key, wanted.host.native(),
                 parts.empty() ? "the policy does not show it" : "the policy shows only parts of it");
    }

    const Policy& ceiling_;
    Asker asker_;
    Policy granted_;
    std::map<std::string, Words> withheld_;  ///< By the manifest's key.
};

Grant intersect_for(Asker asker, const Policy& ceiling, const Policy& wanted) {
    Intersection intersection{ceiling, asker};
    // Every client would share those folders, and a replay must change nothing.
    intersection.keep_paths(&Filesystem::write, {});
    intersection.narrow_to(wanted);
    return std::move(intersection).finish();
}

/// The manifest as a policy. Where a manifest has no key, it asks for what the ceiling has.
Policy wanted_by(const Manifest& manifest, Policy policy) {
    policy.limits = manifest.limits;
    policy.filesystem.execute = manifest.programs == Words{"*"} ? Execute::all : Execute::runtime;
    policy.filesystem.programs = manifest.programs;
    policy.network.allow = manifest.allow;
    policy.packages.approved = manifest.packages;
    policy.user = manifest.user;
    policy.debuggers = manifest.debuggers;
    policy.filesystem.writable_root = manifest.writable_root;
    policy.risk.tier = manifest.tier;
    policy.risk.may = manifest.may;
    return policy;
}

}  // namespace

std::vector<std::string> real_paths_behind_grant(const Policy& ceiling, const Manifest& tool) {
    std::vector<std::string> paths;
    if (tool.read.empty() && tool.write.empty()) return paths;
    for (const auto* list : {&tool.read, &tool.write, &ceiling.filesystem.read, &ceiling.filesystem.write}) {
        for (const auto& path : *list) paths.push_back(real_path(path.host));
    }
    return paths;
}

Grant intersect_for_replay(const Policy& ceiling, const Policy& recorded) {
    return intersect_for(Asker::replay, ceiling, recorded);
}

std::vector<std::pair<std::string, std::string>> keys_not_replayed() {
    std::vector<std::pair<std::string, std::string>> names;
    schema::for_each_field<Policy>([&]<class Value, Narrows how>(const Key<Policy, Value, how>& table) {
        if (!table.narrowing.applies_to(Asker::replay)) {
            names.emplace_back(table.name, "");
        } else if constexpr (how == Narrows::key_by_key) {
            schema::for_each_field<Value>([&](const auto& key) {
                if (!key.narrowing.applies_to(Asker::replay)) names.emplace_back(table.name, key.name);
            });
        }
    });
    return names;
}

}  // namespace policy

Grant intersect(const Policy& ceiling, const Manifest& manifest) {
    manifest.validate();
    policy::Intersection intersection{ceiling, policy::Asker::tool};
    intersection.keep_paths(&Filesystem::read, manifest.read);
    intersection.keep_paths(&Filesystem::write, manifest.write);
    intersection.keep_secrets(manifest.secrets);
    intersection.narrow_to(policy::wanted_by(manifest, ceiling));
    return std::move(intersection).finish();
}

Grant intersect(const Policy& ceiling, const Policy& wanted) {
    return policy::intersect_for(policy::Asker::client, ceiling, wanted);
}

}  // namespace agentbox
