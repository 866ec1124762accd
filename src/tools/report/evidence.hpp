#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <agentbox/audit.hpp>

#include "features/audit/record.hpp"

namespace agentbox::report {

using audit::Json;
using Minute = std::chrono::sys_time<std::chrono::minutes>;

struct Counts {
    std::uint64_t calls = 0;
    std::uint64_t incidents = 0;
};

struct Statement {
    Json record;
    std::string key;  ///< Empty if it is not signed.
    bool is_trusted = false;
};

struct PolicyUse {
    Json document;
    bool is_declared = false;
    std::uint64_t calls = 0;
    std::uint64_t widened = 0;  ///< Calls with inputs or a timeout of their own.
    std::string first;
    std::string last;
    std::set<std::string> hosts;
    bool is_reviewed = false;  ///< Approved under a reviewer's key.
    Json latest_test;
    std::set<std::string> ceilings;  ///< The hashes of the policies that it was narrowed from.
};

struct CallSummary {
    std::string id;
    std::string time;
    std::string names;
    std::string outcome = "no end";
    std::vector<std::pair<std::string, std::string>> texts;  ///< Code, input and output, each cut short.
};

struct IncidentSummary {
    Json record;
    CallSummary call;
    std::vector<std::string> deliveries;
    std::vector<Statement> responses;
};

/// What a log shows. Only records that pass their integrity check are counted.
struct Evidence {
    static constexpr std::size_t most_listed = 200;

    audit::Integrity integrity;
    bool has_keys = false;
    bool has_declared = false;

    Counts total;
    std::map<Minute, Counts> by_minute;
    std::map<std::string, std::uint64_t> outcomes;
    std::map<std::string, std::uint64_t> blocked;  ///< Attempts above `low`, by kind.
    std::map<std::string, PolicyUse> policies;     ///< By hash.

    // Calls that ran, and those of them that fell short in some way.
    std::uint64_t ran = 0;
    std::uint64_t without_namespaces = 0;
    std::uint64_t on_own_kernel = 0;
    std::uint64_t unobserved = 0;
    std::uint64_t without_cgroup = 0;
    std::uint64_t as_root = 0;
    std::uint64_t on_writable_root = 0;
    std::uint64_t writing_to_host = 0;
    std::uint64_t warm = 0;

    std::uint64_t scanned = 0;
    std::uint64_t blocked_by_scan = 0;
    std::uint64_t provisional = 0;
    std::map<std::string, std::uint64_t> standings;  ///< Changes, by what the agent became.

    std::map<std::string, std::set<std::string>> unanswered;  ///< Incidents, by call.
    std::uint64_t delivered = 0;
    std::uint64_t undelivered = 0;

    // The latest `most_listed` of each.
    std::deque<CallSummary> calls;
    std::deque<IncidentSummary> incidents;
    std::deque<Statement> reviews;
    std::deque<Statement> findings;
    std::deque<Json> tests;

    [[nodiscard]] std::uint64_t count_unanswered() const;
};

Evidence collect_evidence(const std::filesystem::path& log, const std::vector<Policy>& declared,
                          const audit::Trust& trust);

}  // namespace agentbox::report
