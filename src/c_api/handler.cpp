#include "c_api/handler.hpp"

#include <future>
#include <utility>

#include "base/sys/errors.hpp"
#include "c_api/errors.hpp"
#include "c_api/workers.hpp"

struct agentbox_reply {
    std::promise<std::string> answer;
};

namespace agentbox::c_api {
namespace {

constexpr auto time_between_looks = std::chrono::milliseconds{20};

thread_local const ReplyCondition* innermost_condition = nullptr;  // NOLINT(*-non-const-global-variables)

template <class Answer>
void send_reply(agentbox_reply* given, Answer answer) noexcept {
    const std::unique_ptr<agentbox_reply> reply{given};
    if (!reply) return;
    try {
        reply->answer.set_value(answer());
    } catch (...) {
        reply->answer.set_exception(std::current_exception());
    }
}

}  // namespace

Handler::~Handler() {
    if (release_ != nullptr) release_(context_);
}

std::string Handler::ask(const Value& question, const std::atomic<bool>& is_closed) const {
    auto reply = std::make_unique<agentbox_reply>();
    auto answer = reply->answer.get_future();
    const Workers::Waiting waiting;
    function_(context_, &question, reply.release());
    while (answer.wait_for(time_between_looks) != std::future_status::ready) {
        if (is_closed) sys::throw_closed();
        if (ReplyCondition::is_reply_unneeded()) throw Cancelled{};
    }
    return answer.get();
}

ReplyCondition::ReplyCondition(std::function<bool()> is_unneeded)
    : is_unneeded_{std::move(is_unneeded)}, outer_{std::exchange(innermost_condition, this)} {}

ReplyCondition::~ReplyCondition() {
    innermost_condition = outer_;
}

bool ReplyCondition::is_reply_unneeded() {
    return innermost_condition != nullptr && innermost_condition->is_unneeded_();
}

}  // namespace agentbox::c_api

void agentbox_reply_send(agentbox_reply* reply, const void* data, size_t size) noexcept {
    using namespace agentbox::c_api;
    send_reply(reply, [&] { return std::string{required_bytes(data, size)}; });
}

void agentbox_reply_fail(agentbox_reply* reply, const char* message) noexcept {
    using namespace agentbox::c_api;
    send_reply(reply,
               [&]() -> std::string { throw agentbox::PolicyError{required_text(message, "message")}; });
}
