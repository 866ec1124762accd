#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/job.hpp>
#include <agentbox/recording.hpp>

#include "audit/crypto.hpp"
#include "engine/exchange.hpp"
#include "protocol/courier_messages.hpp"

namespace agentbox::engine {

/// Words the records of one call, each as a JSON object.
class Trail {
public:
    Trail(const Job& job, AuditLog::Content content, const std::string& session = {});

    [[nodiscard]] const std::string& call() const { return call_; }

    /// `files` were the job's. `setting` is what all of a Sandbox's calls share, from describe_setting.
    [[nodiscard]] std::string start(const Job& job, const Files& files, const std::string& action,
                                    const std::string& setting) const;

    /// For a tool's call and for its answer. `key` says what `content` is.
    [[nodiscard]] std::string tool(const std::string& name, const char* key, std::string_view content) const;

    [[nodiscard]] std::string request(const NetworkRequest& request) const;

    /// Input that comes after the start. Any thread may add it.
    void add_input(std::string_view bytes);

    /// The fields of its record, and the same as a message.
    std::pair<std::string, protocol::Incident> incident(const Violation& violation);

    [[nodiscard]] std::string end(const Ending& ending, const std::vector<Violation>& violations);

    std::exception_ptr gap;  ///< Why one of its requests is not in the log.

private:
    std::string call_;
    std::string names_;  ///< The fields that each of its records has.
    AuditLog::Content content_;
    int incidents_ = 0;

    std::mutex input_mutex_;
    std::optional<audit::Sha256> input_hash_;
    std::uint64_t input_size_ = 0;
    std::string input_;
};

std::string describe_setting(const Policy& policy, const std::vector<std::string>& preload,
                             AuditLog::Content content);

}  // namespace agentbox::engine
