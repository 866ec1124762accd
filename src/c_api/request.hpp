#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <agentbox/agentbox.h>
#include <agentbox/sandbox.hpp>

#include "c_api/handler.hpp"

/// A job or options as the caller gave them. Only the function that takes a request knows its fields.
struct agentbox_request {
    struct Setting {
        std::string path;
        std::variant<std::string, std::shared_ptr<const agentbox::c_api::Handler>> value;
    };

    std::optional<std::string> json{};
    std::vector<Setting> settings{};
    std::exception_ptr mistake{};
};

// Reads requests by the rows of the schema. Each function throws PolicyError, and takes null for no fields.
namespace agentbox::c_api {

/// Set when a sandbox is closed, which ends the wait for any of its handlers.
using ClosedFlag = std::shared_ptr<std::atomic<bool>>;

struct GradeRequest {
    std::string answer{};
    std::string tests{};
    GradeOptions options{};
};

/// A callback of the job that is set only marks the events that the caller wants.
Job read_job(const agentbox_request* request);
GradeRequest read_grade_request(const agentbox_request* request);
Options read_options(const agentbox_request* request, const ClosedFlag& is_closed);
SessionOptions read_session_options(const agentbox_request* request, const ClosedFlag& is_closed);
DiffOptions read_diff_options(const agentbox_request* request);
ApplyOptions read_apply_options(const agentbox_request* request);

/// A JSON list, as in network.allow.
std::vector<NetworkRule> read_network_rules(const std::string& json);

}  // namespace agentbox::c_api
