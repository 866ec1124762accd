#pragma once

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "cell/init/setting.hpp"
#include "cell/observe/notice.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::cell {

/// Reads what a system call is aimed at. It throws std::system_error if the caller's memory cannot be read.
class Inspector {
public:
    explicit Inspector(const Setting& setting)
        : plan_{setting.plan},
          places_{setting.view},
          proc_{setting.retained.proc.get()},
          provisions_{setting.retained.provisions.get()} {}

    /// The paths and addresses in a call that are out of bounds.
    [[nodiscard]] std::vector<violations::Attempt> inspect(const std::string& name,
                                                           const Notice& notice) const;

    /// Whether `process` is the calling thread or its process, whose ids cannot be reused while it waits.
    [[nodiscard]] bool is_caller(pid_t process, const Notice& notice) const;

    /// For ioctl(FIONBIO).
    [[nodiscard]] bool unblocks_an_output(const Notice& notice) const;

private:
    using Attempts = std::vector<violations::Attempt>;

    void inspect_paths(const std::string& name, const Notice& notice, Attempts& found) const;
    void inspect_address(const std::string& address, bool binds, const Notice& notice, Attempts& found) const;

    const protocol::CellPlan& plan_;
    violations::Places places_;
    int proc_;
    const Provisions* provisions_;
};

/// The bytes of a sockaddr. Empty if the kernel would refuse its size.
std::string read_address(const Notice& notice, std::uint64_t address, std::uint64_t size);

/// The name of a forbidden call, with the argument that makes it so.
std::string describe_call(const std::string& name, const Notice& notice);

}  // namespace agentbox::cell
