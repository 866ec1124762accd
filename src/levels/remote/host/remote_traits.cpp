// A server plans and builds the cells, so this row has only checks. host/remote talks to the server.

#include "levels/traits.hpp"

namespace agentbox::levels {
namespace {

constexpr const char* sees_no_path =
    "sees no path of this host; pass files, or show it in the server's policy";

void check_remote_policy(const Policy& policy) {
    remote_traits.refuse_if(policy.remote.url.empty(), "remote.url",
                            "needs one, of a host that runs agentbox serve");
    remote_traits.refuse_if(!policy.filesystem.read.empty(), "filesystem.read", sees_no_path);
    remote_traits.refuse_if(!policy.filesystem.write.empty(), "filesystem.write", sees_no_path);
    for (const auto& [key, is_set] : {std::pair{"filesystem.image", policy.filesystem.image.has_value()},
                                      {"languages", !policy.languages.empty()},
                                      {"secrets", !policy.secrets.empty()},
                                      {"tenants", !policy.tenants.empty()},
                                      {"network.upstream_ca", policy.network.upstream_ca.has_value()},
                                      {"network.upstream_proxy", !policy.network.upstream_proxy.empty()}})
        remote_traits.refuse_if(is_set, key, "takes this from the server's policy; set it there");
}

void check_remote_job(const Job& job, bool /*is_session*/) {
    remote_traits.refuse_if(!job.read.empty(), "read", sees_no_path);
    remote_traits.refuse_if(!job.write.empty(), "write", sees_no_path);
    remote_traits.refuse_if(!job.overlay.empty(), "overlay", sees_no_path);
}

}  // namespace

constexpr Traits remote_traits{
    .level = Isolation::remote,
    .runs_natively = false,
    .runs_tasks = true,
    .has_debuggers = true,
    .has_disk = true,
    .check_policy = check_remote_policy,
    .check_job = check_remote_job,
};

}  // namespace agentbox::levels
