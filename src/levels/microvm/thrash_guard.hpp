#pragma once

#include <cstdint>
#include <string>

namespace agentbox::levels {

/// In a VM a cell is charged for its runtime's files. Near its limit the kernel would drop and fetch them for
/// ever, and never call that out of memory.
class ThrashGuard {
public:
    /// Of a v2 cgroup with a limit.
    explicit ThrashGuard(std::string group);

    /// Has the kernel kill, if that has been happening since the last check.
    void check();

private:
    std::string group_;
    std::uint64_t limit_;
    std::uint64_t refetched_ = 0;
};

}  // namespace agentbox::levels
