#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

/// Bounds a cell's connections to servers, and so the memory that its requests hold. Further connections wait
/// in order. An idle keep-alive connection is closed to make room.
class Slots {
public:
    explicit Slots(std::uint64_t count) : free_{count} {}

    /// One connection's right to connect to a server. Only that connection's thread uses it.
    class Claim {
    public:
        /// Between keep_idle() and resume(), another thread may close `server`.
        Claim(Slots& slots, std::unique_ptr<Stream>& server) : slots_{slots}, server_{server} {}
        Claim(const Claim&) = delete;
        Claim& operator=(const Claim&) = delete;
        Claim(Claim&&) = delete;
        Claim& operator=(Claim&&) = delete;
        ~Claim() { give_up(); }

        /// Waits until the permit is granted. Throws Abandoned.
        void take(const Halt& halt, const std::function<void()>& on_long_wait);

        void keep_idle();
        void resume();

        /// Releases the permit, and closes `server`.
        void give_up();

    private:
        /// Hands the permit to the next in line. The mutex must be held.
        void pass_on();

        Slots& slots_;
        std::unique_ptr<Stream>& server_;
        bool has_slot_ = false;
        std::optional<sys::Wakeup> turn_;
    };

private:
    std::mutex mutex_;
    std::uint64_t free_;
    std::list<Claim*> idle_;
    std::list<Claim*> waiting_;
};

}  // namespace agentbox::egress
