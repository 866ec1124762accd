#pragma once

#include <memory>

#include "host/scheduler/call_channel.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::host {

class Recorder;
class AuditRecordBuilder;

/// Gathers one call's violations and network requests. It passes each to the caller and the recorder as it
/// comes.
class ViolationCollector {
public:
    /// `recorder` and `records` are null if nothing is recorded.
    explicit ViolationCollector(std::shared_ptr<CallChannel> channel, bool notifies_caller = false,
                                Recorder* recorder = nullptr,
                                std::shared_ptr<AuditRecordBuilder> records = nullptr)
        : channel_{std::move(channel)},
          notifies_caller_{notifies_caller},
          recorder_{recorder},
          records_{std::move(records)} {}

    /// Gives the values for the hints of limits. `policy` must outlive this. `timeout` is the current
    /// stage's.
    void set_limits(const Policy& policy, std::optional<Duration> timeout) {
        policy_ = &policy;
        timeout_ = timeout;
    }

    void add(violations::Attempt attempt);

    /// Takes a violation from a server, which sends each one again at the end with its final count.
    void add(Violation violation);

    void add(const NetworkRequest& request);

    [[nodiscard]] const std::vector<violations::Attempt>& attempts() const { return attempts_.entries(); }

    void set_scan(std::optional<ScanReport> scan) { scan_ = std::move(scan); }

    /// Adds what it has gathered to the result, and answers the caller once the end is on record.
    void finish(Ending ending);

private:
    [[nodiscard]] Violation violation_for(const violations::Attempt& attempt) const;
    void notify(const Violation& violation);

    std::shared_ptr<CallChannel> channel_;
    bool notifies_caller_;
    Recorder* recorder_;
    std::shared_ptr<AuditRecordBuilder> records_;
    const Policy* policy_ = nullptr;
    std::optional<Duration> timeout_;
    violations::AttemptCounter attempts_;
    std::vector<Violation> reported_;
    std::vector<NetworkRequest> requests_;
    std::uint64_t requests_omitted_ = 0;
    std::optional<ScanReport> scan_;
};

}  // namespace agentbox::host
