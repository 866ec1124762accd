#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include <agentbox/error.hpp>
#include <agentbox/export.hpp>
#include <agentbox/units.hpp>

namespace agentbox {

namespace host {
class Completion;
class WorkQueue;
}  // namespace host

/// The part of Pending that does not depend on its value.
class AGENTBOX_API PendingWork {
public:
    /// Delivers violations to the callbacks for at most `time`. Returns true if wait() will not block.
    bool wait_for(Duration time);

    /// As Call::on_progress.
    void on_progress(std::function<void()> wake);

protected:
    explicit PendingWork(std::shared_ptr<host::Completion> completion) : completion_{std::move(completion)} {}

private:
    std::shared_ptr<host::Completion> completion_;
};

/// The value of an operation that does not block. The operation goes on if this is destroyed.
template <class Value>
class Pending : public PendingWork {
public:
    /// Returns the value or throws the operation's error, only once.
    Value wait() {
        while (!wait_for(Duration::max())) {
        }
        if (!value_.valid()) throw PolicyError{"this operation's value has been taken already"};
        return value_.get();
    }

private:
    friend class host::WorkQueue;

    Pending(std::shared_ptr<host::Completion> completion, std::future<Value> value)
        : PendingWork{std::move(completion)}, value_{std::move(value)} {}

    std::future<Value> value_;
};

/// One descriptor for an event loop, which is readable when any of the things that it watches has progress.
class AGENTBOX_API Poller {
public:
    Poller();

    [[nodiscard]] int descriptor() const;

    /// Watches a Call, PendingSession or Pending, in place of its on_progress. It may outlive the Poller.
    template <class Watched>
    void watch(Watched& watched, std::uint64_t token) {
        watched.on_progress(waker(token));
    }

    /// Returns the tokens that have had progress since the last call, each once. Never blocks.
    std::vector<std::uint64_t> take();

private:
    struct State;

    [[nodiscard]] std::function<void()> waker(std::uint64_t token) const;

    std::shared_ptr<State> state_;
};

}  // namespace agentbox
