#include "host/admission/derived_policies.hpp"

#include <filesystem>

#include "model/policy/narrowing.hpp"

namespace agentbox::host {

/// What a tool gets also depends on where its paths and the ceiling's lead now.
std::vector<std::string> DerivedPolicies::real_paths_for(const Manifest* tool) const {
    std::vector<std::string> paths;
    if (tool == nullptr || (tool->read.empty() && tool->write.empty())) return paths;
    for (const auto* list :
         {&tool->read, &tool->write, &ceiling_.filesystem.read, &ceiling_.filesystem.write}) {
        for (const auto& path : *list) {
            std::error_code missing;
            paths.push_back(std::filesystem::canonical(path.host, missing));
        }
    }
    return paths;
}

std::shared_ptr<const Policy> DerivedPolicies::get(const Manifest* tool, bool is_provisional,
                                                   const std::optional<std::string>& tenant) {
    constexpr std::size_t most_kept = 256;
    const auto paths = real_paths_for(tool);
    Key key{tool, is_provisional, tenant, paths};
    std::unique_lock lock{mutex_};
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    lock.unlock();

    auto derived =
        std::make_shared<const Policy>(policy::derive(ceiling_, tool, is_provisional, tenant).policy);
    if (real_paths_for(tool) != paths) return derived;
    lock.lock();
    if (known_.size() >= most_kept) known_.clear();
    known_.emplace(std::move(key), derived);
    return derived;
}

}  // namespace agentbox::host
