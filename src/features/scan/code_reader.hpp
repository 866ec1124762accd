#pragma once

#include <agentbox/sandbox.hpp>

#include "features/masking/redaction.hpp"

namespace agentbox::scanning {

/// Has agentbox_scan read code in a cell, and judges what it says. Threads share it freely.
class CodeReader {
public:
    CodeReader(const Policy& policy, const Options& options);

    struct Reading {
        ScanReport report;
        std::vector<std::string> credentials;  ///< As they stand in the code.
    };
    Reading read(const Job& job, const Policy& policy);

    void close() { box_.close(); }

private:
    egress::Redaction tokens_;
    Sandbox box_;
};

/// Where code has more, a record has only the hashes of its content.
inline constexpr std::size_t most_credentials = 100;

/// With a mask over each of the values.
std::string without(std::string text, const std::vector<std::string>& values);

}  // namespace agentbox::scanning
