#include <agentbox/error.hpp>
#include <agentbox/policy.hpp>

#include "fuzz/target.hpp"

namespace agentbox::fuzz {
namespace {

std::optional<Policy> accepted(std::string_view input) try {
    return input.front() % 2 == 0 ? Policy::from_toml(input.substr(1)) : Policy::from_json(input.substr(1));
} catch (const PolicyError&) {
    return std::nullopt;
}

void try_policy(std::string_view input) {
    if (const auto policy = input.empty() ? std::nullopt : accepted(input)) {
        promise(Policy::from_toml(policy->to_toml()) == *policy, "a policy changes in TOML");
        promise(Policy::from_json(policy->to_json()) == *policy, "a policy changes in JSON");
    }
}

}  // namespace

Target policies() {
    const std::string varied = R"(preset = "strict"
isolation = ["gvisor", "container"]
limits = {timeout = "1m30s", memory = "1.5G", disk_io = "50MiB/s", cpus = 0.5, output = "none"}
filesystem = {read = ["/usr/share:/data"], hide = ["*.pem"]}
environment = {TZ = "Asia/Tokyo"}
network.allow = ["*.example.org:8443", "10.0.1.50:443"]
secrets.KEY = {from_env = "KEY", hosts = ["a.example.org:8443"], ttl = "10m"}
languages.ruby = {file = "a.rb", run = ["ruby", "{source}"]}
tenants.a = {memory = "1GiB"}
remote.url = "https://[::1]:8443/a"
)";
    const auto policy = Policy::from_toml(varied);
    return {"policies", try_policy, {"0" + varied, "0" + policy.to_toml(), "1" + policy.to_json()}};
}

}  // namespace agentbox::fuzz
