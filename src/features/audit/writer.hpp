#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include <agentbox/recording.hpp>

#include "features/audit/seal.hpp"

namespace agentbox::audit {

/// The same log with paths that hold from any folder. Throws PolicyError.
AuditLog resolved(AuditLog log);

/// Appends to a log. Any number of these, on any threads and in any processes, can share one.
class Writer {
public:
    /// Makes the file if need be, and checks that it is a log that can be added to.
    explicit Writer(const AuditLog& log);

    /// `fields` is a JSON object with at least one. Throws HostError, having added nothing.
    Head append(std::string_view type, std::string_view fields) const;  // NOLINT(*-nodiscard)

private:
    Head recover(int fd) const;
    Head write(int fd, const Head& previous, std::string_view type, std::string_view fields) const;

    template <class Action>
    auto explained(Action action) const;

    AuditLog log_;
    std::optional<crypto::SigningKey> key_;
};

/// The clock's own nanoseconds end in 2262, and a log can name a later year.
using Moment = std::chrono::sys_time<std::chrono::milliseconds>;

Moment now();

/// In UTC, to the millisecond, as records have it.
std::string timestamp(Moment time = now());

}  // namespace agentbox::audit
