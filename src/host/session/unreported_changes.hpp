#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "host/scheduler/call_channel.hpp"

namespace agentbox::host {

/// A cell reports each change to its workspace once. This keeps those that came in a result which nobody has
/// read, such as a cancelled step's, and adds them to the next one that is read. Any thread may use it.
class UnreportedChanges {
public:
    /// For each step, as it starts.
    void expect(std::shared_ptr<CallChannel> step);

    /// For a result that goes to the caller.
    void report_with(const CallChannel& step, Result& result);

    /// For one that does not. It loses its files.
    void keep(const CallChannel& step, Result& result);

    /// For a path that the caller has since written or removed, and all that is under it.
    void forget(const std::string& path);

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
