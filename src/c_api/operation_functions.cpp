// The C functions that read, end and watch an operation of any kind.

#include <agentbox/pending.hpp>

#include "c_api/operation.hpp"

struct agentbox_poller {
    agentbox::Poller poller;
    std::vector<std::uint64_t> taken;
};

using agentbox::c_api::error_of;
using agentbox::c_api::required;

int agentbox_next(agentbox_operation* operation, int milliseconds, agentbox_value** value) noexcept {
    if (value != nullptr) *value = nullptr;
    if (operation == nullptr) return AGENTBOX_DONE;
    try {
        const std::chrono::milliseconds time{milliseconds};
        auto event = operation->operation->next(milliseconds < 0 ? std::nullopt : std::optional{time});
        if (value != nullptr && event.value) *value = new agentbox_value{std::move(*event.value)};
        return event.kind;
    } catch (...) {
        // An event has been lost, so the operation must not seem to succeed.
        operation->operation->fail(std::current_exception());
        return AGENTBOX_DONE;
    }
}

agentbox_error* agentbox_finish(agentbox_operation* operation, agentbox_value** value) noexcept {
    if (value != nullptr) *value = nullptr;
    return error_of([&] {
        auto given = agentbox::c_api::finish(operation);
        if (given.is_handle)
            throw agentbox::PolicyError{
                "this operation needs agentbox_finish_sandbox or agentbox_finish_session"};
        if (value != nullptr) *value = std::make_unique<agentbox_value>(std::move(given)).release();
    });
}

void agentbox_cancel(agentbox_operation* operation) noexcept {
    if (operation != nullptr) operation->operation->cancel();
}

void agentbox_operation_free(agentbox_operation* operation) noexcept {
    if (operation == nullptr) return;
    operation->operation->on_progress(nullptr);
    operation->operation->cancel();
    delete operation;
}

agentbox_error* agentbox_on_progress(agentbox_operation* operation, agentbox_callback* wake,
                                     void* context) noexcept {
    return error_of([&] {
        required(operation, "operation").operation->on_progress([wake = &required(wake, "wake"), context] {
            wake(context);
        });
    });
}

agentbox_error* agentbox_poller_new(agentbox_poller** poller) noexcept {
    return error_of([&] {
        auto*& made = agentbox::c_api::cleared(poller, "poller");
        made = std::make_unique<agentbox_poller>().release();
    });
}

int agentbox_poller_descriptor(const agentbox_poller* poller) noexcept {
    return poller != nullptr ? poller->poller.descriptor() : -1;
}

agentbox_error* agentbox_poller_watch(agentbox_poller* poller, agentbox_operation* operation,
                                      uint64_t token) noexcept {
    return error_of(
        [&] { required(poller, "poller").poller.watch(*required(operation, "operation").operation, token); });
}

agentbox_error* agentbox_poller_take(agentbox_poller* poller, const uint64_t** tokens,
                                     size_t* count) noexcept {
    return error_of([&] {
        required(count, "count") = 0;
        const auto*& first = agentbox::c_api::cleared(tokens, "tokens");
        auto& taken = required(poller, "poller").taken;
        taken = poller->poller.take();
        first = taken.data();
        *count = taken.size();
    });
}

void agentbox_poller_free(agentbox_poller* poller) noexcept {
    delete poller;
}
