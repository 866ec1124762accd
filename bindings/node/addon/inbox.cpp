#include "inbox.hpp"

#include <utility>

namespace agentbox::node {

void fail_for_exit(agentbox_reply* reply) {
    agentbox_reply_fail(reply, "the JavaScript thread has ended");
}

template <class Item>
bool Inbox::add(std::vector<Item>& list, Item item) {
    const std::lock_guard lock{mutex_};
    if (wake_ == nullptr) return false;
    list.push_back(std::move(item));
    if (!std::exchange(is_wake_due_, true))
        napi_call_threadsafe_function(wake_, nullptr, napi_tsfn_nonblocking);
    return true;
}

void Inbox::add_progress(Id operation) {
    add(contents_.operations, operation);
}

void Inbox::add_question(Question question) {
    auto* reply = question.reply;
    if (!add(contents_.questions, std::move(question))) fail_for_exit(reply);
}

void Inbox::add_released_handler(Id handler) {
    add(contents_.released_handlers, handler);
}

Inbox::Contents Inbox::take() {
    const std::lock_guard lock{mutex_};
    is_wake_due_ = false;
    return std::exchange(contents_, {});
}

void Inbox::close() {
    {
        const std::lock_guard lock{mutex_};
        wake_ = nullptr;
    }
    for (const auto& question : take().questions) fail_for_exit(question.reply);
}

}  // namespace agentbox::node
