// The C functions of sessions.

#include "c_api/call_operation.hpp"
#include "c_api/sandbox.hpp"
#include "host/session/session_impl.hpp"

/// No operation owns the Session: work on its queue must not be what destroys it. It finishes that work
/// first.
struct agentbox_session {
    std::shared_ptr<agentbox::Session> session;
    agentbox::c_api::Executor workers;
    bool has_tools = false;
    agentbox_value variables_lost{};
};

namespace agentbox::c_api {
namespace {

host::SessionImpl& implementation_of(const agentbox_session* handle) {
    return detail::SessionAccess::impl_of(*required(handle, "session").session);
}

/// Runs a session's work in the order that it was given.
Executor in_turn(host::SessionImpl& session) {
    return [&session](std::function<void()> work) { session.queue().post(std::move(work)); };
}

std::shared_ptr<Task> opening_task(PendingSession opening, const Executor& workers, bool has_tools) {
    auto task = std::make_shared<PendingTask<PendingSession>>(
        std::move(opening), [workers, has_tools](PendingSession& pending) {
            const auto session = std::make_shared<Session>(pending.wait());
            return handle_value(
                agentbox_session{session, workers, has_tools, to_value(session->variables_lost())});
        });
    task->take_on = workers;  // A failure waits for the cell to go.
    return task;
}

/// `make_work` copies the arguments at once, and returns a function of a Session to run in its turn.
template <class MakeWork>
agentbox_operation* start_in_session(agentbox_session* handle, MakeWork make_work) noexcept {
    return start_operation([&](Operation& operation) {
        host::SessionImpl& session = implementation_of(handle);
        operation.begin(in_turn(session),
                        [&session, work = make_work(operation)]() mutable -> Operation::Begun {
                            Session view = detail::SessionAccess::view_of(session);
                            if constexpr (std::is_void_v<decltype(work(view))>) {
                                work(view);
                                return Value{};
                            } else {
                                return work(view);
                            }
                        });
    });
}

template <class Start>
agentbox_operation* start_step(agentbox_session* handle, const agentbox_request* job, Start start) noexcept {
    return start_operation<CallOperation>([&](CallOperation& operation) {
        host::SessionImpl& session = implementation_of(handle);
        Job read = read_job(job);
        CallOperation::Threads threads{in_turn(session), handle->has_tools ? handle->workers : nullptr,
                                       handle->workers};
        operation.start(std::move(read), std::move(threads),
                        [&session, start](Job started) { return start(session, std::move(started)); });
    });
}

std::string optional_text(const char* text) {
    return text != nullptr ? text : "";
}

}  // namespace
}  // namespace agentbox::c_api

using agentbox::Job;
using agentbox::Session;
using agentbox::c_api::Operation;
using agentbox::c_api::required_text;
using agentbox::c_api::start_in_session;
using agentbox::host::SessionImpl;

agentbox_operation* agentbox_session_open(agentbox_sandbox* sandbox,
                                          const agentbox_request* options) noexcept {
    using namespace agentbox::c_api;
    return start_operation([&](Operation& operation) {
        const auto& open = required(sandbox, "sandbox").open;
        operation.begin(open->workers, [open, read = read_session_options(options, open->is_closed)] {
            return opening_task(agentbox::detail::BindingAccess::prepare_session(open->box, read),
                                open->workers, !read.tools.empty());
        });
    });
}

agentbox_operation* agentbox_session_branch(agentbox_session* session) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        agentbox::c_api::implementation_of(session).refuse_in_tool("branch");
        return [workers = session->workers, has_tools = session->has_tools](Session& trunk) {
            return agentbox::c_api::opening_task(agentbox::detail::BindingAccess::prepare_branch(trunk),
                                                 workers, has_tools);
        };
    });
}

agentbox_error* agentbox_finish_session(agentbox_operation* operation, agentbox_session** session) noexcept {
    return agentbox::c_api::finish_handle(operation, session, "session");
}

agentbox_operation* agentbox_session_run(agentbox_session* session, const agentbox_request* job) noexcept {
    return agentbox::c_api::start_step(session, job, [](SessionImpl& open, Job step) {
        return std::make_shared<agentbox::Call>(open.start(std::move(step)));
    });
}

agentbox_operation* agentbox_session_shell(agentbox_session* session, const agentbox_request* job) noexcept {
    return agentbox::c_api::start_step(session, job, [](SessionImpl& open, Job step) {
        return std::make_shared<agentbox::Call>(open.start_shell(std::move(step)));
    });
}

agentbox_operation* agentbox_session_spawn(agentbox_session* session, const agentbox_request* job) noexcept {
    return agentbox::c_api::start_step(
        session, job, [](SessionImpl& open, Job step) { return open.spawn(std::move(step)); });
}

agentbox_operation* agentbox_session_read_file(agentbox_session* session, const char* path,
                                               size_t max_bytes) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [name = required_text(path, "path"), max_bytes](Session& open) {
            return agentbox::c_api::bytes_value(open.read_file(name, {max_bytes}));
        };
    });
}

agentbox_operation* agentbox_session_write_file(agentbox_session* session, const char* path, const void* data,
                                                size_t size) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [name = required_text(path, "path"),
                bytes = std::string{agentbox::c_api::required_bytes(data, size)}](Session& open) mutable {
            open.write_file(name, std::move(bytes));
        };
    });
}

agentbox_operation* agentbox_session_list_files(agentbox_session* session, const char* path) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [name = required_text(path, "path")](Session& open) {
            return agentbox::c_api::to_value(open.list_files(name));
        };
    });
}

agentbox_operation* agentbox_session_remove(agentbox_session* session, const char* path,
                                            int recursive) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [name = required_text(path, "path"), recursive](Session& open) {
            open.remove(name, agentbox::Recursive{recursive != 0});
        };
    });
}

agentbox_operation* agentbox_session_upload(agentbox_session* session, const char* from, const char* to,
                                            const char* user) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [source = required_text(from, "from"), target = required_text(to, "to"),
                name = agentbox::c_api::optional_text(user)](Session& open) {
            open.upload(source, target, name);
        };
    });
}

agentbox_operation* agentbox_session_download(agentbox_session* session, const char* from, const char* to,
                                              const char* user) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [source = required_text(from, "from"), target = required_text(to, "to"),
                name = agentbox::c_api::optional_text(user)](Session& open) {
            return agentbox::c_api::to_value(open.download(source, target, name));
        };
    });
}

agentbox_operation* agentbox_session_save(agentbox_session* session, const char* archive,
                                          int allow_masked) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [path = required_text(archive, "archive"), allow_masked](Session& open) {
            open.save(path, agentbox::AllowMasked{allow_masked != 0});
        };
    });
}

agentbox_operation* agentbox_session_restore(agentbox_session* session, const char* archive) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [path = required_text(archive, "archive")](Session& open) { open.restore(path); };
    });
}

agentbox_operation* agentbox_session_snapshot(agentbox_session* session, const char* name) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [image = required_text(name, "name")](Session& open) {
            return agentbox::c_api::bytes_value(open.snapshot(image));
        };
    });
}

agentbox_operation* agentbox_session_changes(agentbox_session* session) noexcept {
    return start_in_session(session, [](Operation& /*operation*/) {
        return [](Session& open) { return agentbox::c_api::to_value(open.changes()); };
    });
}

agentbox_operation* agentbox_session_checkpoint(agentbox_session* session) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        agentbox::c_api::implementation_of(session).refuse_in_tool("checkpoint");
        return [](Session& open) { return agentbox::c_api::holding(open.checkpoint()); };
    });
}

agentbox_operation* agentbox_session_rollback(agentbox_session* session,
                                              const agentbox_value* checkpoint) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        agentbox::c_api::implementation_of(session).refuse_in_tool("rollback");
        const auto moment = agentbox::c_api::required(checkpoint, "checkpoint").as<agentbox::Checkpoint>();
        if (!moment) throw agentbox::PolicyError{"rollback: this value is not a checkpoint"};
        return [moment](Session& open) { open.rollback(*moment); };
    });
}

agentbox_operation* agentbox_session_forward(agentbox_session* session, uint16_t port,
                                             uint16_t host_port) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [=](Session& open) {
            return agentbox_value{.json = std::to_string(open.forward(port, host_port))};
        };
    });
}

agentbox_operation* agentbox_session_tighten(agentbox_session* session, const char* allow) noexcept {
    return start_in_session(session, [&](Operation& /*operation*/) {
        return [rules = agentbox::c_api::read_network_rules(required_text(allow, "allow"))](Session& open) {
            open.tighten(rules);
        };
    });
}

const agentbox_value* agentbox_session_variables_lost(const agentbox_session* session) noexcept {
    return session != nullptr ? &session->variables_lost : nullptr;
}

int agentbox_session_is_closed(const agentbox_session* session) noexcept {
    return session == nullptr || session->session->is_closed() ? 1 : 0;
}

agentbox_operation* agentbox_session_close(agentbox_session* session) noexcept {
    return start_in_session(session, [](Operation& operation) {
        operation.ignore_cancellation();
        return [](Session& open) { return agentbox::c_api::to_value(open.close()); };
    });
}

void agentbox_session_free(agentbox_session* session) noexcept {
    delete session;
}
