#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/sys/immovable.hpp"

namespace agentbox::c_api {

/// Runs work that blocks, on a few threads that exist only while there is some.
class Workers : public std::enable_shared_from_this<Workers> {
public:
    /// `work` throws nothing. This throws only if there would be no thread to do it.
    void post(std::function<void()> work);

    /// While one of these exists, its thread does not count among the few. The host's function that it waits
    /// for may itself need a worker.
    class Waiting {
    public:
        Waiting();
        ~Waiting();
        AGENTBOX_IMMOVABLE(Waiting);
    };

private:
    /// Needs the lock. Returns false if the system has no thread to give.
    bool add_thread_if_needed();
    void serve();

    std::mutex mutex_;
    std::deque<std::function<void()>> queue_;
    std::size_t running_ = 0;
};

}  // namespace agentbox::c_api
