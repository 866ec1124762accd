#include "levels/abilities.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/sys/format.hpp"
#include "model/policy/language_table.hpp"
#include "model/policy/network.hpp"

namespace agentbox::levels {
namespace {

auto refusing_for(Isolation level) {
    return [level](bool is_asked_for, std::string_view key, std::string_view why) {
        if (is_asked_for)
            throw PolicyError{sys::format(R"({}: isolation = "{}" {})", key, to_string(level), why)};
    };
}

void check_preopens(const std::vector<ReadPath>& paths, std::string_view key) {
    const auto is_file = [](const ReadPath& path) {
        std::error_code missing;
        return std::filesystem::is_regular_file(path.host, missing);
    };
    refusing_for(Isolation::wasm)(std::ranges::any_of(paths, is_file), key,
                                  "shows only folders; pass a file in files");
}

constexpr const char* sees_no_path =
    "sees no path of this host; pass files, or show it in the server's policy";

void check_for_remote(const Policy& policy) {
    const auto refuse = refusing_for(Isolation::remote);
    refuse(policy.remote.url.empty(), "remote.url", "needs one, of a host that runs agentbox serve");
    refuse(!policy.filesystem.read.empty(), "filesystem.read", sees_no_path);
    for (const auto& [key, is_set] : {std::pair{"filesystem.image", policy.filesystem.image.has_value()},
                                      {"languages", !policy.languages.empty()},
                                      {"secrets", !policy.secrets.empty()},
                                      {"tenants", !policy.tenants.empty()},
                                      {"network.upstream_ca", policy.network.upstream_ca.has_value()},
                                      {"network.upstream_proxy", !policy.network.upstream_proxy.empty()}})
        refuse(is_set, key, "takes this from the server's policy; set it there");
}

}  // namespace

void check_policy_for(Isolation level, const Policy& policy) {
    if (level == Isolation::remote) return check_for_remote(policy);
    const auto refuse = refusing_for(level);
    const auto& filesystem = policy.filesystem;
    if (!observes(level)) {
        refuse(policy.observe.reads, "observe.reads", "cannot see what a program attempts");
        refuse(policy.observe.stop_on.has_value(), "observe.stop_on", "cannot see what a program attempts");
    }
    if (level == Isolation::process)
        refuse(filesystem.image.has_value(), "filesystem.image", "has no root of its own");
    if (level == Isolation::gvisor)
        refuse(filesystem.execute == Execute::runtime, "filesystem.execute",
               R"(has no Landlock, which "runtime" needs. For a tool, set programs = "*")");
    if (level == Isolation::microvm)
        refuse(!policy.limits.memory, "limits.memory", "needs one, to size the VM");
    if (level == Isolation::wasm) {
        refuse(!policy.network.allow.empty(), "network.allow", "has no sockets");
        refuse(policy::has_secret_files(policy), "secrets", "has no files for them");
        refuse(filesystem.image.has_value(), "filesystem.image", "runs no program of an image");
        refuse(!filesystem.programs.empty(), "filesystem.programs", "starts no program");
        refuse(!policy.languages.empty(), "languages", "has only its own: wasm, c and python");
        check_preopens(filesystem.read, "filesystem.read");
    }
    for (const auto& [name, language] : policy.languages) {
        if (filesystem.image && !language.expose.empty())
            throw PolicyError{sys::format(
                "languages.{}.expose: with filesystem.image, runtimes come from the image", name)};
    }
}

void check_job_for(Isolation level, const Job& job, bool is_session) {
    const auto refuse = refusing_for(level);
    if (level == Isolation::gvisor)
        refuse(!job.overlay.empty(), "overlay", "cannot tell what was changed; use read or files");
    if (level == Isolation::remote) {
        refuse(!job.read.empty(), "read", sees_no_path);
        refuse(!job.overlay.empty(), "overlay", sees_no_path);
    }
    if (level != Isolation::wasm) return;
    refuse(is_session, "session", "has none");
    refuse(!job.argv.empty(), "argv", "starts no program; use run");
    check_preopens(job.read, "read");
    const auto* language = policy::find_built_in(job.language);
    refuse(language == nullptr ? job.language != "wasm" : language->name != "python" && language->name != "c",
           "language", "has only wasm, c and python");
}

}  // namespace agentbox::levels
