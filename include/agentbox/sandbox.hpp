#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/call.hpp>
#include <agentbox/export.hpp>
#include <agentbox/grants.hpp>
#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/recording.hpp>
#include <agentbox/result.hpp>
#include <agentbox/results.hpp>
#include <agentbox/session.hpp>

namespace agentbox {

/// Says whether code that the scan has flagged may run, on the thread that starts the call.
using ReviewCallback = std::function<bool(const Job&, const ScanReport&)>;

/// How a Sandbox works, as opposed to what its code may use.
struct Options {
    /// Modules that the warm interpreter imports before any call. They are trusted.
    std::vector<std::string> preload{};

    /// The Python interpreter. By default, the python3 on PATH.
    std::filesystem::path python{};

    /// Cells of each kind kept ready. By default a few, and more after a burst of calls.
    std::optional<std::size_t> spare_cells{};

    /// Calls that run at once. Others wait their turn, with their clocks stopped.
    std::size_t max_cells = 512;

    /// Told, during construction, where the host holds less than the policy asks. By default, each
    /// warning goes to standard error once.
    std::function<void(std::string_view)> on_warning{};

    /// For every call, after the job's own. Calls on several threads use it at once.
    ViolationCallback on_violation{};

    /// A call that cannot be recorded is refused.
    AuditLog audit_log{};

    /// Where incidents go. `syslog` is a socket, such as system_log.
    Webhook webhook{};
    std::filesystem::path syslog{};

    /// Only one call is coming, so nothing is built ahead and Python starts cold.
    bool single_call = false;

    /// For each of the policy's secrets that has no from_env or from_file.
    std::map<std::string, SecretCallback> secrets{};

    /// Without one, flagged code runs.
    ReviewCallback review{};
};

struct MapOptions {
    std::optional<std::size_t> parallel{};  ///< By default, the number of cores.
    std::stop_token stop{};                 ///< Cancels the calls under way, and starts no more.

    /// For jobs that arrive over time: whether the next can be had without waiting. While it cannot, the
    /// results of earlier ones are given first.
    std::function<bool()> has_job{};
};

/// Runs calls under one policy, each in a new cell. It is safe from many threads, and after fork().
class AGENTBOX_API Sandbox {
public:
    /// Builds a first cell, so a host that cannot do so gives a HostError here.
    Sandbox();
    explicit Sandbox(const Policy& policy, Options options = {});
    Sandbox(Sandbox&&) noexcept = default;
    Sandbox& operator=(Sandbox&&) noexcept = default;
    Sandbox(const Sandbox&) = delete;
    Sandbox& operator=(const Sandbox&) = delete;
    ~Sandbox() = default;

    /// Runs job.source.
    Result run(Job job, const std::stop_token& stop = {});

    /// Runs job.argv, with no shell.
    Result exec(Job job, const std::stop_token& stop = {});

    /// Begins a job of either kind. It waits only for a scan, a review, or helpers that a new policy needs.
    [[nodiscard]] Call start(Job job);

    /// Runs jobs in parallel. `next_job` returns nothing at the end. Jobs close together that differ only in
    /// `input` and `expected` share one run of the compiler.
    [[nodiscard]] Results map(std::function<std::optional<Job>()> next_job, const MapOptions& options = {});
    [[nodiscard]] Results map(std::vector<Job> jobs, const MapOptions& options = {});

    /// Returns once its cell is built. It counts as one of `max_cells` until it is closed.
    [[nodiscard]] Session session(SessionOptions options = {});
    [[nodiscard]] PendingSession start_session(SessionOptions options = {});

    /// Lets calls name the tool, and replaces any of that name. Returns what the policy withholds from it.
    std::vector<std::string> register_tool(Manifest manifest);

    /// Its calls and sessions that are under way go on.
    void unregister_tool(const std::string& name);

    /// Cancels the calls under way and ends the helper processes. Later calls throw PolicyError.
    void close();

    [[nodiscard]] const Policy& policy() const;

private:
    class State;
    [[nodiscard]] State& state() const;

    std::shared_ptr<State> state_;
};

AGENTBOX_API std::string_view version();

}  // namespace agentbox
