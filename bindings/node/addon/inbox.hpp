#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <agentbox/agentbox.h>
#include <node_api.h>

namespace agentbox::node {

/// JavaScript's name for a handle or for one of its functions. It is never used twice.
using Id = std::int64_t;

/// What the library's threads leave for JavaScript's. Each addition wakes its event loop, unless that is
/// already due. It may outlive the loop.
class Inbox {
public:
    struct Question {
        Id handler = 0;
        std::string text;  ///< The bytes of a value that is only bytes, or else its JSON.
        agentbox_reply* reply = nullptr;
    };

    struct Contents {
        std::vector<Id> operations;  ///< Those that have had progress.
        std::vector<Question> questions;
        std::vector<Id> released_handlers;
    };

    explicit Inbox(napi_threadsafe_function wake) : wake_{wake} {}

    void add_progress(Id operation);
    void add_question(Question question);
    void add_released_handler(Id handler);
    Contents take();

    /// For when the loop ends. Questions then fail at once.
    void close();

private:
    template <class Item>
    bool add(std::vector<Item>& list, Item item);

    std::mutex mutex_;
    napi_threadsafe_function wake_;
    Contents contents_;
    bool is_wake_due_ = false;
};

/// Gives a reply that JavaScript can no longer give.
void fail_for_exit(agentbox_reply* reply);

/// The context of one of the library's callbacks.
struct Sender {
    std::shared_ptr<Inbox> inbox;
    Id id = 0;
};

}  // namespace agentbox::node
