#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

/// Bounds a cell's connections to servers, and with them the memory that its requests hold. The rest wait
/// their turn. A connection that is only being kept for a later request is closed to make room.
class Slots {
public:
    explicit Slots(std::uint64_t count) : free_{count} {}

    /// The claim of one of the program's connections, for that connection's thread.
    class Claim {
    public:
        /// Between keep_idle() and resume(), another thread may close `server`.
        Claim(Slots& slots, std::unique_ptr<Stream>& server) : slots_{slots}, server_{server} {}
        Claim(const Claim&) = delete;
        Claim& operator=(const Claim&) = delete;
        Claim(Claim&&) = delete;
        Claim& operator=(Claim&&) = delete;
        ~Claim() { give_up(); }

        /// Waits until it has a slot. Throws Abandoned.
        void take(const Halt& halt, const std::function<void()>& on_long_wait);

        void keep_idle();
        void resume();

        /// Closes `server` too.
        void give_up();

    private:
        /// With the mutex held.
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
