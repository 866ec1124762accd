#pragma once

#include <unistd.h>

#include <cstdint>
#include <exception>
#include <string>
#include <system_error>

#include <agentbox/error.hpp>

#include "base/protocol/wire.hpp"

namespace agentbox::protocol {

/// An error on its way from a helper to the caller.
struct Failure {
    enum class Cause : std::uint8_t {
        host,
        request,
        refused,  ///< The kernel forbade an operation, probably because of the host's configuration.
        busy,     ///< A retry may work, since the kernel frees namespaces late.
    };
    Cause cause = Cause::host;
    std::string message;
    AGENTBOX_FIELDS(cause, message)
};

inline Failure to_failure(const std::exception& error) {
    if (dynamic_cast<const PolicyError*>(&error) != nullptr) return {Failure::Cause::request, error.what()};
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    const int code = system == nullptr ? 0 : system->code().value();
    // ENOSPC is what the kernel says when namespaces are limited.
    const bool refused = code == EPERM || code == EACCES || code == ENOSPC;
    return {refused ? Failure::Cause::refused : Failure::Cause::host, error.what()};
}

/// Runs `life` in a forked process, sends any error to the parent, and exits. No exception may escape, or the
/// child would carry on with its parent's work.
template <class Parent, class Life>
[[noreturn]] void run_and_exit(Parent& parent, Life life) {
    try {
        try {
            life();
            ::_exit(0);
        } catch (const std::exception& error) {
            parent.send(to_failure(error));
        }
    } catch (...) {
        ::_exit(2);
    }
    ::_exit(1);
}

inline std::exception_ptr to_exception(const Failure& failure) {
    if (failure.cause == Failure::Cause::request)
        return std::make_exception_ptr(PolicyError{failure.message});
    return std::make_exception_ptr(HostError{failure.message});
}

}  // namespace agentbox::protocol
