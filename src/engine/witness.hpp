#pragma once

#include <memory>

#include "engine/exchange.hpp"
#include "observe/tally.hpp"

namespace agentbox::engine {

class Recorder;
class Trail;

/// Gathers one call's violations, and tells its caller and the record of each as it comes.
class Witness {
public:
    /// The last two are null where nothing is recorded.
    explicit Witness(std::shared_ptr<Exchange> exchange, bool tells_caller = false,
                     Recorder* recorder = nullptr, std::shared_ptr<Trail> trail = nullptr)
        : exchange_{std::move(exchange)},
          tells_caller_{tells_caller},
          recorder_{recorder},
          trail_{std::move(trail)} {}

    void see(observe::Attempt attempt);

    /// From a server, which tells of each again with its last count.
    void see(Violation violation);

    void see(const NetworkRequest& request);

    [[nodiscard]] const std::vector<observe::Attempt>& seen() const { return tally_.entries(); }

    void attach(std::optional<ScanReport> scan) { scan_ = std::move(scan); }

    /// Answers the caller.
    void finish(Ending ending);

private:
    void tell(const Violation& violation);

    std::shared_ptr<Exchange> exchange_;
    bool tells_caller_;
    Recorder* recorder_;
    std::shared_ptr<Trail> trail_;
    observe::Tally tally_;
    std::vector<Violation> reported_;
    std::vector<NetworkRequest> requests_;
    std::uint64_t requests_omitted_ = 0;
    std::optional<ScanReport> scan_;
};

}  // namespace agentbox::engine
