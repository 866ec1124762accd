#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include <agentbox/recording.hpp>

#include "base/protocol/alert_messages.hpp"
#include "features/audit/seal.hpp"

namespace agentbox::audit {

/// Returns the settings with absolute paths, so that they do not depend on the working folder. Throws
/// PolicyError.
AuditLog resolved(AuditLog log);

/// Appends to a log. Any number of these, on any threads and in any processes, can share one.
class Writer {
public:
    /// Makes the file if need be, and checks that it is a log that can be added to.
    explicit Writer(const AuditLog& log);

    /// `fields` is a JSON object with at least one key. On failure, throws HostError and adds nothing.
    Head append(std::string_view type, std::string_view fields) const;  // NOLINT(*-nodiscard)

private:
    Head recover(int fd) const;
    Head write(int fd, const Head& previous, std::string_view type, std::string_view fields) const;

    template <class Action>
    auto with_error_context(Action action) const;

    AuditLog log_;
    std::optional<crypto::SigningKey> key_;
};

/// In milliseconds, because a log can name a year after 2262, where the clock's nanoseconds overflow.
using Moment = std::chrono::sys_time<std::chrono::milliseconds>;

Moment now();

/// Formats a time as records have it: in UTC, to the millisecond.
std::string timestamp(Moment time = now());

/// Records how an incident's delivery ended. An empty `error` means that it arrived. Returns false if the log
/// could not be written; the next call will report that.
bool try_record_delivery(const Writer& log, const protocol::Incident& incident, std::string_view to,
                         int tries, const std::string& error);

}  // namespace agentbox::audit
