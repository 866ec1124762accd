#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <agentbox/findings.hpp>
#include <agentbox/job.hpp>

// Judges the facts from a scan against a policy. These are pure functions.
namespace agentbox::scanning {

/// One thing that agentbox_scan saw. The code may have subverted it, so none of this is trusted.
struct Fact {
    std::string kind;
    std::uint64_t line = 1;
    std::string detail;
};

std::vector<Fact> parse_facts(std::string_view output);

/// `language` is the one that agentbox_scan was told.
ScanReport judge(const std::vector<Fact>& facts, std::string_view language, const Job& job,
                 const Policy& policy);

/// A finding's line, reason and hint, for a person or a model.
std::string describe(const Finding& finding);

}  // namespace agentbox::scanning
