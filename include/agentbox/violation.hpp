#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <agentbox/export.hpp>

namespace agentbox {

/// Benign programs cause nothing above `low`. A `high` or `critical` violation is an incident.
enum class Severity : std::uint8_t { low, high, critical };

/// Something that the code tried and the policy refused.
struct Violation {
    enum class Kind : std::uint8_t { syscall, write, read, network, data_leak, limit };

    Kind kind = Kind::syscall;
    std::string target{};  ///< Chosen by the code. One line of UTF-8, with no control characters.
    Severity severity = Severity::low;
    std::uint64_t count = 1;
    std::string hint{};  ///< What to do instead. None of it comes from the code.

    bool operator==(const Violation&) const = default;
};

AGENTBOX_API std::string_view to_string(Severity severity);
AGENTBOX_API std::string_view to_string(Violation::Kind kind);

/// Gets each violation the first time that it happens, on the thread that waits for the call.
using ViolationCallback = std::function<void(const Violation&)>;

}  // namespace agentbox
