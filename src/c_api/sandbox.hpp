#pragma once

#include <agentbox/sandbox.hpp>

#include "c_api/operation.hpp"
#include "c_api/request.hpp"

struct agentbox::detail::BindingAccess {
    static std::shared_ptr<host::Dispatcher> dispatcher_of(const Sandbox& box) {
        return box.shared_dispatcher();
    }
    // These block, so that a cancellation on their thread can end the wait for a secret.
    static PendingSession prepare_session(Sandbox& box, SessionOptions options) {
        return box.prepare_session(std::move(options));
    }
    static PendingSession prepare_branch(Session& session) { return session.prepare_branch(); }
};

namespace agentbox::c_api {

/// A Sandbox, and what its operations share.
struct OpenSandbox {
    OpenSandbox(const Policy& policy, const Options& options, ClosedFlag is_closed);

    /// Where a call of this job should start: here, unless that may take long.
    [[nodiscard]] Executor executor_to_start(const Job& job) const;

    Sandbox box;
    Grader grader{box};
    ClosedFlag is_closed;
    Executor workers = on(std::make_shared<Workers>());
    bool may_any_start_block;
};

/// Ends an operation that gives a handle.
template <class Handle>
agentbox_error* finish_handle(agentbox_operation* operation, Handle** output, const char* name) noexcept {
    if (output != nullptr) *output = nullptr;
    return error_of([&] {
        const auto handle = finish(operation).template as<Handle>();
        if (!handle) throw PolicyError{sys::format("this operation gives no {}", name)};
        required(output, name) = std::make_unique<Handle>(std::move(*handle)).release();
    });
}

}  // namespace agentbox::c_api

struct agentbox_sandbox {
    std::shared_ptr<agentbox::c_api::OpenSandbox> open;
};
