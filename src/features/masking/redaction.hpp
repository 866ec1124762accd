#pragma once

#include <memory>
#include <string>
#include <vector>

#include <agentbox/network.hpp>

#include "base/sys/shared_library.hpp"
#include "features/masking/masking.hpp"

namespace agentbox::egress {

/// A policy's data-loss rules, as they apply to what a cell returns.
class Redaction {
public:
    /// Throws PolicyError or HostError.
    explicit Redaction(const DataLoss& rules);

    [[nodiscard]] std::unique_ptr<Masker> masker(const std::vector<std::string>& secrets,
                                                 bool with_patterns) const {
        return factory_->make(secrets, with_patterns && redacts_);
    }

private:
    sys::SharedLibrary library_;
    std::unique_ptr<MaskerFactory> factory_;
    bool redacts_;
};

}  // namespace agentbox::egress
