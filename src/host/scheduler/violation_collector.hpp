#pragma once

#include <memory>

#include "host/scheduler/call_channel.hpp"
#include "model/violations/tally.hpp"

namespace agentbox::host {

class Recorder;
class AuditRecordBuilder;

/// Gathers one call's violations, and tells its caller and the record of each as it comes.
class ViolationCollector {
public:
    /// The last two are null where nothing is recorded.
    explicit ViolationCollector(std::shared_ptr<CallChannel> exchange, bool tells_caller = false,
                                Recorder* recorder = nullptr,
                                std::shared_ptr<AuditRecordBuilder> trail = nullptr)
        : exchange_{std::move(exchange)},
          tells_caller_{tells_caller},
          recorder_{recorder},
          trail_{std::move(trail)} {}

    void see(violations::Attempt attempt);

    /// From a server, which tells of each again with its last count.
    void see(Violation violation);

    void see(const NetworkRequest& request);

    [[nodiscard]] const std::vector<violations::Attempt>& seen() const { return tally_.entries(); }

    void attach(std::optional<ScanReport> scan) { scan_ = std::move(scan); }

    /// Answers the caller.
    void finish(Ending ending);

private:
    void tell(const Violation& violation);

    std::shared_ptr<CallChannel> exchange_;
    bool tells_caller_;
    Recorder* recorder_;
    std::shared_ptr<AuditRecordBuilder> trail_;
    violations::Tally tally_;
    std::vector<Violation> reported_;
    std::vector<NetworkRequest> requests_;
    std::uint64_t requests_omitted_ = 0;
    std::optional<ScanReport> scan_;
};

}  // namespace agentbox::host
