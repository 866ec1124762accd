#pragma once

#include <exception>
#include <string_view>

#include <agentbox/agentbox.h>
#include <agentbox/error.hpp>

#include "base/sys/format.hpp"

// Exceptions become values here, so that none crosses the C API.
namespace agentbox::c_api {

class Cancelled : public Error {
public:
    Cancelled() : Error{"the operation was cancelled"} {}
};

/// Never null: without memory, it returns one shared error that says so.
agentbox_error* to_error(const std::exception_ptr& thrown) noexcept;

template <class Action>
agentbox_error* error_of(Action action) noexcept {
    try {
        action();
        return nullptr;
    } catch (...) {
        return to_error(std::current_exception());
    }
}

template <class Pointee>
Pointee& required(Pointee* argument, const char* name) {
    if (argument == nullptr) throw PolicyError{sys::format("{} is NULL", name)};
    return *argument;
}

inline std::string required_text(const char* text, const char* name) {
    return &required(text, name);
}

inline std::string_view required_bytes(const void* data, std::size_t size) {
    if (size == 0) return {};
    return {&required(static_cast<const char*>(data), "data"), size};
}

/// Clears a function's output, so that it is NULL after an error.
template <class Handle>
Handle*& cleared(Handle** output, const char* name) {
    return required(output, name) = nullptr;
}

}  // namespace agentbox::c_api
