#include "host/admission/derived_policies.hpp"

#include "model/policy/narrowing.hpp"

namespace agentbox::host {

std::shared_ptr<const Policy> DerivedPolicies::get(const Manifest* tool, bool is_provisional,
                                                   const std::optional<std::string>& tenant) {
    constexpr std::size_t most_kept = 256;
    const auto real_paths = [&] {
        return tool == nullptr ? std::vector<std::string>{}
                               : policy::real_paths_behind_grant(ceiling_, *tool);
    };
    const auto paths = real_paths();
    Key key{tool, is_provisional, tenant, paths};
    std::unique_lock lock{mutex_};
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    lock.unlock();

    auto derived =
        std::make_shared<const Policy>(policy::derive(ceiling_, tool, is_provisional, tenant).policy);
    if (real_paths() != paths) return derived;
    lock.lock();
    if (known_.size() >= most_kept) known_.clear();
    known_.emplace(std::move(key), derived);
    return derived;
}

}  // namespace agentbox::host
