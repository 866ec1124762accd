#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/changes.hpp>
#include <agentbox/export.hpp>
#include <agentbox/findings.hpp>
#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/violation.hpp>

namespace agentbox {

enum class Outcome : std::uint8_t {
    exited,
    signaled,
    timeout,
    cpu_limit,
    out_of_memory,
    compile_error,
    not_started,
    cancelled,
    stopped,  ///< By observe.stop_on.
    blocked,  ///< By the scan, its review or the agent's standing. Nothing ran, and `err` says why.
};

AGENTBOX_API std::string_view to_string(Outcome outcome);

struct Usage {
    double wall_seconds = 0;
    double cpu_seconds = 0;
    std::uint64_t peak_memory_bytes = 0;
};

/// The protections that were actually in force.
struct Enforced {
    Isolation isolation = Isolation::container;
    std::string limits{};  ///< "cgroup-v2", "cgroup-v1" or "rlimit".
    std::vector<std::string> namespaces{};
    bool seccomp = false;
    int landlock = 0;                       ///< The kernel's Landlock version, or 0 if it was not used.
    bool warm = false;                      ///< The program was a fork of a running interpreter.
    std::vector<std::string> unenforced{};  ///< Keys of [limits] that this host could not enforce.
    bool observed = false;                  ///< Violations of every kind were reported, and not only limits.
    bool proxied = false;                   ///< The cell had network access through the proxy.
    std::string accelerator{};              ///< Of a microVM: "kvm" or "emulated".
    std::string image{};                    ///< The digest of filesystem.image.
    std::string remote_isolation{};  ///< The server's level. If set, the server reported all these fields.
    bool root = false;               ///< Programs could be root in the cell.
    /// The host had one uid for the cell, so changes of user and owner succeeded without effect.
    bool users_pretended = false;
    bool writable_root = false;
    bool debuggers = false;
    /// Empty if files were in memory. Otherwise how limits.disk was held: "exact", "sampled" or "unlimited".
    std::string disk{};
    std::vector<std::string> write{};  ///< The places in the cell at which folders of the host were writable.
    bool disk_covers_write = false;    ///< What was written there counted toward limits.disk.
};

enum class Overwrite : bool { no, yes };

/// An exception that ended a step of a session's interpreter.
struct CodeError {
    std::string name{};
    std::string message{};
    std::string traceback{};
};

/// One rich output, such as a plot: its bytes for each MIME type. Untrusted: the code chose both.
using Display = std::map<std::string, std::string>;

/// What happened in a call.
struct AGENTBOX_API Result {
    Outcome outcome = Outcome::exited;
    std::optional<int> exit_code{};    ///< Set if `exited`.
    std::optional<int> signal{};       ///< Set if `signaled`.
    std::optional<int> start_errno{};  ///< Set if `not_started`.
    std::string out{};                 ///< The exact bytes, which need not be UTF-8.
    std::string err{};
    bool truncated = false;
    Files files{};
    std::vector<std::string> files_deleted{};
    std::map<std::string, std::string> files_omitted{};  ///< Each name with the reason.
    Usage usage{};
    Enforced enforced{};
    std::optional<bool> passed{};  ///< Set if the job has `expected`. True if ok() and the output matches.
    std::vector<Violation> violations{};  ///< The most severe first.
    std::string call_id{};  ///< The call's id in the audit log and incidents. Empty if neither is in use.

    std::string out_tail{};  ///< The last 4 KiB of what was cut from each stream.
    std::string err_tail{};

    std::optional<Changes> changes{};  ///< For a call with an overlay.

    // For Python in a session.
    std::optional<std::string> value{};  ///< The repr of the last expression, unless that is None.
    std::optional<CodeError> error{};
    std::vector<Display> displays{};
    /// The interpreter ended during this step or since the last one, so its variables are gone.
    bool state_lost = false;

    std::vector<NetworkRequest> requests{};  ///< Allowed and refused, in the order that they ended.
    std::uint64_t requests_omitted = 0;  ///< The count past bounds::requests. Only the audit log has those.

    std::optional<ScanReport> scan{};  ///< If the code was scanned.

    std::map<std::string, std::uint32_t> file_modes{};  ///< The permissions of each of `files`.
    /// The folders that are new or hold `files`, with their permissions.
    std::map<std::string, std::uint32_t> folders{};
    /// Names in `files` where secrets or matches were masked with `*`.
    std::vector<std::string> files_masked{};
    bool output_masked = false;  ///< Text was masked in a stream, the value, the error or a display.
    /// For each of `displays`, how many bytes of standard output came before it.
    std::vector<std::uint64_t> display_offsets{};

    [[nodiscard]] bool ok() const { return outcome == Outcome::exited && exit_code == 0; }

    /// The outcome as one number, in the manner of a shell and timeout(1).
    [[nodiscard]] int exit_status() const;

    /// How the call ended, in a few words.
    [[nodiscard]] std::string summary() const;

    /// Short text for a model: the start and end of the output, the error, and what was refused, left out or
    /// masked.
    [[nodiscard]] std::string for_model(std::size_t max_chars = 2000) const;

    /// Throws RunError unless ok().
    void check() const;

    /// Writes `files` and `folders` under `folder`, all or none. Creates `folder` if needed, and follows no
    /// link inside it. Throws PolicyError if an existing name is in the way.
    void save_files(const std::filesystem::path& folder, Overwrite overwrite = Overwrite::no) const;

    [[nodiscard]] std::string to_json() const;
};

/// Escapes control characters, so that a cell's bytes are safe as one line in a terminal or log.
AGENTBOX_API std::string printable(std::string_view bytes);

}  // namespace agentbox
