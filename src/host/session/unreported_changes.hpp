#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "host/scheduler/call_channel.hpp"

namespace agentbox::host {

/// A cell reports each change to its workspace only once. This class keeps the changes from results that
/// nobody read, such as a cancelled step's, and adds them to the next result that is read. Thread-safe.
class UnreportedChanges {
public:
    /// Registers a step as it starts.
    void expect(std::shared_ptr<CallChannel> step);

    /// Adds the kept changes to a result that goes to the caller.
    void report_with(const CallChannel& step, Result& result);

    /// Moves the changes out of a result that the caller will not see, and keeps them.
    void keep(const CallChannel& step, Result& result);

    /// Drops the changes at or under a path that the caller has since written or removed.
    void forget(const std::string& path);
    void forget_all();

private:
    struct Entry {
        sys::Clock::time_point time;
        bool is_deleted = false;
        std::optional<std::string> bytes{};
        std::optional<std::uint32_t> mode{};
        bool is_masked = false;
        std::optional<std::uint32_t> folder_mode{};
        std::optional<std::string> why_omitted{};
    };

    void copy_from_ended_steps(const CallChannel* except);
    void copy_from(const Result& result, sys::Clock::time_point time);

    std::mutex mutex_;
    std::list<std::shared_ptr<CallChannel>> steps_;
    std::map<std::string, Entry> entries_;
};

}  // namespace agentbox::host
