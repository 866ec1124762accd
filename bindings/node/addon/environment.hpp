#pragma once

#include <memory>
#include <tuple>
#include <unordered_map>

#include <napi.h>

#include "inbox.hpp"

namespace agentbox::node {

/// The handles of one kind that JavaScript holds.
template <class Handle, void (*free_handle)(Handle*)>
class Table {
public:
    void add(Id id, Handle* handle) { handles_.emplace(id, Owned{handle, free_handle}); }

    /// Null for one that is gone, which the C API refuses.
    [[nodiscard]] Handle* find(Id id) const {
        const auto found = handles_.find(id);
        return found != handles_.end() ? found->second.get() : nullptr;
    }
    /// Gives it to a function that frees it.
    Handle* take(Id id) {
        auto entry = handles_.extract(id);
        return entry ? entry.mapped().release() : nullptr;
    }
    void free(Id id) { handles_.erase(id); }
    void free_all() { handles_.clear(); }

private:
    using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

    std::unordered_map<Id, Owned> handles_;
};

/// All that the addon keeps for one JavaScript thread. When that ends, its sandboxes are closed.
class Environment {
public:
    struct Callbacks {
        Napi::FunctionReference on_progress;
        Napi::FunctionReference on_question;
        Napi::FunctionReference make_error;
    };

    Environment(Napi::Env env, Callbacks callbacks);

    static Environment& of(Napi::Env env) { return *env.GetInstanceData<Environment>(); }

    /// Throws the error in JavaScript, and frees it.
    void check(agentbox_error* error) const;
    [[noreturn]] void refuse(const std::string& message) const;

    /// Whether the process must stay alive for the next wake.
    void keep_alive(bool is_needed) const;

    Id new_id() { return ++last_id_; }
    /// Adds it, and has its progress wake the loop.
    Id watch(agentbox_operation* operation);
    /// Ends it with `finish`, which frees it.
    template <class Output>
    Output* finish(Id operation, agentbox_error* (*finish)(agentbox_operation*, Output**)) {
        Output* output = nullptr;
        auto* error = finish(operations.take(operation), &output);
        senders_.erase(operation);
        check(error);
        return output;
    }

    void set_handler(agentbox_request* request, const std::string& path, const Napi::Function& function);

    /// Passes what the inbox has to the callbacks.
    void deliver_news();

    Table<agentbox_reply, fail_for_exit> replies;
    Table<agentbox_sandbox, agentbox_sandbox_free> sandboxes;
    Table<agentbox_operation, agentbox_operation_free> operations;
    Table<agentbox_session, agentbox_session_free> sessions;
    Table<agentbox_map, agentbox_map_free> maps;

private:
    [[noreturn]] void throw_error(int kind, const std::string& message, int number) const;
    void close();

    Napi::Env env_;
    Callbacks callbacks_;
    napi_threadsafe_function wake_;
    std::shared_ptr<Inbox> inbox_;
    Id last_id_ = 0;
    std::unordered_map<Id, Sender> senders_;  ///< For the operations.
    std::unordered_map<Id, Napi::FunctionReference> handlers_;
};

}  // namespace agentbox::node
