#pragma once

#include <memory>
#include <string>

#include <agentbox/export.hpp>
#include <agentbox/findings.hpp>
#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/sandbox.hpp>

// Reads code without running it. docs/reference/scan.md says what that can and cannot show.
namespace agentbox {

namespace scanning {
class CodeReader;
}

/// Parses each piece of code in a new cell. Thread-safe.
class AGENTBOX_API Scanner {
public:
    /// Uses only the settings that say how to build cells: the isolation, the cgroup and the interpreter.
    explicit Scanner(const Policy& policy = {}, const Options& options = {});

    /// Judges a job's source or argument list against `policy`, whatever its scan.mode.
    [[nodiscard]] ScanReport scan(const Job& job, const Policy& policy) const;

private:
    std::shared_ptr<scanning::CodeReader> reader_;
};

/// Scans once. For repeated scans, reusing a Scanner is much faster.
AGENTBOX_API ScanReport scan(std::string source, std::string language = "python", const Policy& policy = {});

}  // namespace agentbox
