#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include <agentbox/agentbox.h>

#include "base/sys/immovable.hpp"
#include "c_api/value.hpp"

namespace agentbox::c_api {

/// A function of the host's, with its context.
class Handler {
public:
    Handler(agentbox_handler* function, void* context, agentbox_callback* release)
        : function_{function}, context_{context}, release_{release} {}
    ~Handler();
    AGENTBOX_IMMOVABLE(Handler);

    void tell(const Value& news) const { function_(context_, &news, nullptr); }

    /// Waits for the reply, and throws PolicyError with the message of one that failed. It gives up once the
    /// sandbox is closed, or nobody needs the reply of this thread.
    [[nodiscard]] std::string ask(const Value& question, const std::atomic<bool>& is_closed) const;

private:
    agentbox_handler* function_;
    void* context_;
    agentbox_callback* release_;
};

/// While it exists, Handler::ask on this thread stops waiting once `is_unneeded` says so.
class ReplyCondition {
public:
    explicit ReplyCondition(std::function<bool()> is_unneeded);
    ~ReplyCondition();
    AGENTBOX_IMMOVABLE(ReplyCondition);

    static bool is_reply_unneeded();

private:
    std::function<bool()> is_unneeded_;
    const ReplyCondition* outer_;
};

}  // namespace agentbox::c_api
