#pragma once

#include <list>
#include <map>

#include "host/scheduler/backend.hpp"

namespace agentbox::host {

/// The realms that tools, provisional agents and tenants have needed lately.
class Realms {
public:
    /// For any thread. It may not be open yet.
    std::shared_ptr<Realm> find(Policy policy, const std::optional<std::string>& tenant);

    // For the engine's thread.

    /// Also ends the helpers of those that have gone unused.
    void watch(sys::PollSet& events);
    void shut();

private:
    struct Entry {
        std::shared_ptr<Realm> realm;
        sys::Clock::time_point last_used;
    };

    std::mutex mutex_;
    std::list<Entry> entries_;  ///< The latest to be found is first.
    std::map<std::string, std::weak_ptr<Lane>> turns_;
    bool is_shut_ = false;
};

}  // namespace agentbox::host
