#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/job.hpp>
#include <agentbox/recording.hpp>
#include <nlohmann/json_fwd.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/alert_messages.hpp"
#include "host/planning/task.hpp"
#include "host/scheduler/call_channel.hpp"

namespace agentbox::audit {
class BlobWriter;
}

namespace agentbox::host {

/// Words the records of one call, each as a JSON object.
class AuditRecordBuilder {
public:
    /// `hidden` are values that none of its records may hold.
    AuditRecordBuilder(const Job& job, AuditLog::Content content, const std::string& session = {},
                       std::vector<std::string> hidden = {});

    [[nodiscard]] const std::string& call() const { return call_; }

    /// `setting` is what all of a realm's calls share, from describe_setting.
    [[nodiscard]] std::string start(const Job& job, const Task& task, const std::string& action,
                                    const std::string& setting) const;

    /// For a tool's call and for its answer. `key` says what `content` is.
    [[nodiscard]] std::string tool(const std::string& name, const char* key, std::string_view content) const;

    [[nodiscard]] std::string request(const NetworkRequest& request) const;

    /// Input that comes after the start. Any thread may add it.
    void add_input(std::string_view bytes);

    /// The fields of its record, and the same as a message.
    std::pair<std::string, protocol::Incident> incident(const Violation& violation);

    [[nodiscard]] std::string end(const Ending& ending, const std::vector<Violation>& violations);

    std::exception_ptr gap;  ///< Why one of its requests or incidents is not on record.

    // For its agent's standing.
    std::optional<agents::Id> agent;
    bool can_be_clean = false;
    std::uint64_t refusals_noted = 0;

private:
    [[nodiscard]] audit::BlobWriter blob_writer() const;
    [[nodiscard]] nlohmann::json to_json(std::vector<Violation> violations) const;

    std::string call_;
    std::string names_;  ///< The fields that each of its records has.
    AuditLog::Content content_;
    std::vector<std::string> hidden_;
    int incidents_ = 0;

    std::mutex input_mutex_;
    std::optional<crypto::Sha256> input_hash_;
    std::uint64_t input_size_ = 0;
    std::string input_;
};

std::string describe_setting(const Policy& policy, const Policy& ceiling,
                             const std::vector<std::string>& preload, AuditLog::Content content);

}  // namespace agentbox::host
