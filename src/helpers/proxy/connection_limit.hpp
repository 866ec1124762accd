#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "base/sys/immovable.hpp"
#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

/// Bounds a cell's connections to servers, and so the memory that its requests hold. Further connections wait
/// in order. An idle keep-alive connection is closed to make room.
class ConnectionLimit {
public:
    explicit ConnectionLimit(std::uint64_t count) : free_{count} {}

    /// One connection's right to connect to a server. Only that connection's thread uses it.
    class Permit {
    public:
        /// Between keep_idle() and resume(), another thread may close `server`.
        Permit(ConnectionLimit& connection_limit, std::unique_ptr<Stream>& server)
            : limit_{connection_limit}, server_{server} {}
        ~Permit() { release(); }
        AGENTBOX_IMMOVABLE(Permit);

        /// Waits until the permit is granted. Throws Abandoned.
        void take(const Cancellation& cancellation, const std::function<void()>& on_long_wait);

        void keep_idle();
        void resume();

        /// Releases the permit, and closes `server`.
        void release();

    private:
        /// Hands the permit to the next in line. The mutex must be held.
        void hand_over();

        ConnectionLimit& limit_;
        std::unique_ptr<Stream>& server_;
        bool is_granted_ = false;
        std::optional<sys::Wakeup> granted_;
    };

private:
    std::mutex mutex_;
    std::uint64_t free_;
    std::list<Permit*> idle_;
    std::list<Permit*> waiting_;
};

}  // namespace agentbox::egress
