#pragma once

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "cell/init/cell_context.hpp"
#include "cell/observe/locator.hpp"
#include "cell/observe/notification.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::cell {

/// What one system call is about to do.
struct Findings {
    std::vector<violations::Attempt> attempts;  ///< Its violations.
    bool needs_blocks = false;                  ///< It opens a file of the cell's to add to it.
    bool needs_inode = false;
};

/// Reads the paths and addresses that a system call names. It throws std::system_error if the caller's memory
/// cannot be read.
class Inspector {
public:
    explicit Inspector(const CellContext& cell)
        : plan_{cell.plan},
          places_{cell.view},
          proc_{cell.handles.proc.get()},
          egress_{cell.handles.egress.get()},
          network_{*cell.network} {}

    /// Without `asks_for_space`, it finds only the attempts.
    [[nodiscard]] Findings inspect(const std::string& name, const Notification& notification,
                                   bool asks_for_space) const;

    /// The existing file in a call of link or linkat.
    [[nodiscard]] std::optional<std::string> link_source(const std::string& name,
                                                         const Notification& notification) const;

    /// What a call of the rename family moves.
    [[nodiscard]] std::vector<std::string> renamed_paths(const std::string& name,
                                                         const Notification& notification) const;

    /// Whether `process` is the calling thread or its process, whose ids cannot be reused while it waits.
    [[nodiscard]] bool is_caller(pid_t process, const Notification& notification) const;

    /// Whether a call's socket and address lead to the proxy, which then judges the connection.
    [[nodiscard]] bool is_for_proxy(const std::string& address, const Notification& notification) const;

    /// Whether the call's first argument is a TCP socket.
    [[nodiscard]] bool is_on_tcp(const Notification& notification) const;

    /// A copy of the descriptor that is the call's first argument.
    [[nodiscard]] sys::Fd copy_descriptor(const Notification& notification) const;

    /// Whether an ioctl(FIONBIO) would make one of the call's outputs non-blocking.
    [[nodiscard]] bool unblocks_an_output(const Notification& notification) const;

private:
    using Attempts = std::vector<violations::Attempt>;

    [[nodiscard]] pid_t process_of(const Notification& notification) const;
    void inspect_paths(const std::string& name, const Notification& notification, bool asks_for_space,
                       Findings& found) const;
    void inspect_address(const std::string& address, bool binds, const Notification& notification,
                         Attempts& found) const;

    const protocol::CellPlan& plan_;
    const violations::Places& places_;  ///< A spare's late folders change it.
    int proc_;
    mutable Locator locator_{proc_};
    EgressSetup* egress_;
    const PrivateNetwork& network_;
};

/// The bytes of a sockaddr. Empty if the kernel would refuse its size.
std::string read_address(const Notification& notification, std::uint64_t address, std::uint64_t size);

/// The name of a forbidden call, with the argument that makes it so.
std::string describe_call(const std::string& name, const Notification& notification);

}  // namespace agentbox::cell
