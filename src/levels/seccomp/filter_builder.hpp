#pragma once

#include <seccomp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/plan.hpp"
#include "levels/seccomp/number_search.hpp"

// Rules by the names of system calls. libseccomp compiles those that test arguments.
namespace agentbox::levels::seccomp {

using Action = std::uint32_t;
using Condition = protocol::ArgumentTest;
using Conditions = std::vector<Condition>;
using Values = std::vector<std::uint32_t>;

inline constexpr Action allow = SCMP_ACT_ALLOW;
inline constexpr Action unknown = SCMP_ACT_ERRNO(ENOSYS);
inline constexpr Action ignore = SCMP_ACT_ERRNO(0);

/// Socket families that are worth a report. The others that a cell lacks are not, since runtimes probe for
/// them.
inline constexpr std::array reported_families{AF_PACKET, AF_ALG, AF_VSOCK};

inline Condition masked(unsigned argument, std::uint64_t mask, std::uint64_t value) {
    return {argument, Condition::Kind::equal, value, mask};
}

inline Condition equals(unsigned argument, std::uint64_t value) {
    return {argument, Condition::Kind::equal, value};
}

inline Condition exceeds(unsigned argument, std::uint64_t value) {
    return {argument, Condition::Kind::greater, value};
}

/// The kernel reads only the low half of an int, so the high half must not decide anything.
inline Condition is_int(unsigned argument, std::uint32_t value) {
    return masked(argument, 0xFFFFFFFF, value);
}

/// Negative for a call that this architecture or libseccomp lacks.
int number_of(std::string_view name);

class Filter {
public:
    explicit Filter(Action otherwise);

    /// A call that already has an unconditional rule takes no more.
    void add(Action action, std::string_view names, const Conditions& conditions = {});

    [[nodiscard]] std::string to_bpf() const;

private:
    std::unique_ptr<void, void (*)(scmp_filter_ctx)> context_;
    Action otherwise_;
    ActionsByNumber by_number_;
};

}  // namespace agentbox::levels::seccomp
