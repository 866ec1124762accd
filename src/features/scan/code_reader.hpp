#pragma once

#include <agentbox/sandbox.hpp>

#include "features/masking/redaction.hpp"

namespace agentbox::scanning {

/// Runs agentbox_scan on code in a cell, and judges the facts that it reports. Any thread may use it.
class CodeReader {
public:
    CodeReader(const Policy& policy, const Options& options);

    struct Reading {
        ScanReport report;
        std::vector<std::string> credentials;  ///< As they are written in the code.
    };
    Reading read(const Job& job, const Policy& policy);

    void close() { box_.close(); }

private:
    egress::Redaction tokens_;
    Sandbox box_;
};

/// If code has more credentials than this, its audit record holds only hashes of its content.
inline constexpr std::size_t most_credentials = 100;

/// Returns the text with each of the values masked.
std::string masked(std::string text, const std::vector<std::string>& values);

}  // namespace agentbox::scanning
