#pragma once

// Owners for the C API's handles, and short forms of its functions.

#include <map>
#include <memory>
#include <string>

#include <agentbox/agentbox.h>

#include "fixtures.hpp"

namespace c {

template <auto free_handle>
struct Freeing {
    template <class Handle>
    void operator()(Handle* handle) const {
        free_handle(handle);
    }
};

using Request = std::unique_ptr<agentbox_request, Freeing<agentbox_request_free>>;
using Value = std::unique_ptr<agentbox_value, Freeing<agentbox_value_free>>;
using Sandbox = std::unique_ptr<agentbox_sandbox, Freeing<agentbox_sandbox_free>>;
using Session = std::unique_ptr<agentbox_session, Freeing<agentbox_session_free>>;

inline constexpr int patience_ms = std::chrono::milliseconds{patience}.count();

/// Frees the error, and returns "KIND: message", or nothing if there is none.
inline std::string described(agentbox_error* error) {
    const std::unique_ptr<agentbox_error, Freeing<agentbox_error_free>> owner{error};
    return error != nullptr
               ? std::to_string(agentbox_error_kind(error)) + ": " + agentbox_error_message(error)
               : "";
}

inline void check(agentbox_error* error) {
    if (error != nullptr) throw std::runtime_error{described(error)};
}

inline Request request(const char* json, const std::map<std::string, std::string>& bytes = {}) {
    Request made{agentbox_request_new(json)};
    for (const auto& [path, data] : bytes)
        agentbox_request_set(made.get(), path.c_str(), data.data(), data.size());
    return made;
}

inline Request source(const std::string& code) {
    return request(nullptr, {{"source", code}});
}

inline Value finish(agentbox_operation* operation) {
    agentbox_value* value = nullptr;
    check(agentbox_finish(operation, &value));
    return Value{value};
}

inline std::string failure_of(agentbox_operation* operation) {
    return described(agentbox_finish(operation, nullptr));
}

inline std::string bytes(const Value& value, const char* path = "") {
    std::size_t size = 0;
    const char* data = agentbox_value_bytes(value.get(), path, &size);
    return data != nullptr ? std::string{data, size} : "none";
}

inline double number(const Value& value, const char* path) {
    return agentbox_value_number(value.get(), path, -1);
}

inline Sandbox open(const char* policy = nullptr, const Request& options = nullptr) {
    agentbox_sandbox* box = nullptr;
    check(agentbox_finish_sandbox(agentbox_open(policy, options.get()), &box));
    return Sandbox{box};
}

inline Session finish_session(agentbox_operation* operation) {
    agentbox_session* session = nullptr;
    check(agentbox_finish_session(operation, &session));
    return Session{session};
}

inline Value run(const Sandbox& box, const Request& job) {
    return finish(agentbox_run(box.get(), job.get()));
}

inline Value run(const Session& session, const std::string& code) {
    return finish(agentbox_session_run(session.get(), source(code).get()));
}

/// Returns the next event's kind, and its value.
inline std::pair<int, Value> next(agentbox_operation* operation, int milliseconds = patience_ms) {
    agentbox_value* value = nullptr;
    const int kind = agentbox_next(operation, milliseconds, &value);
    return {kind, Value{value}};
}

using Handler = std::function<void(const agentbox_value*, agentbox_reply*)>;

inline void set_handler(const Request& options, const char* path, Handler handler) {
    agentbox_request_set_handler(
        options.get(), path,
        [](void* context, const agentbox_value* question, agentbox_reply* reply) {
            (*static_cast<Handler*>(context))(question, reply);
        },
        new Handler{std::move(handler)}, [](void* context) { delete static_cast<Handler*>(context); });
}

inline void send(agentbox_reply* reply, std::string_view text) {
    agentbox_reply_send(reply, text.data(), text.size());
}

}  // namespace c
