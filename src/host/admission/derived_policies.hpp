#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/grants.hpp>

namespace agentbox::host {

/// Remembers the results of policy::derive, which takes a good part of a short call's time.
class DerivedPolicies {
public:
    /// `ceiling` must outlive it.
    explicit DerivedPolicies(const Policy& ceiling) : ceiling_{ceiling} {}

    /// For any thread. `tool` may be null, and must outlive this.
    std::shared_ptr<const Policy> get(const Manifest* tool, bool is_provisional,
                                      const std::optional<std::string>& tenant);

private:
    using Key = std::tuple<const Manifest*, bool, std::optional<std::string>, std::vector<std::string>>;

    const Policy& ceiling_;
    std::mutex mutex_;
    std::map<Key, std::shared_ptr<const Policy>> known_;
};

}  // namespace agentbox::host
