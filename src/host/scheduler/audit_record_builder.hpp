#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/agents.hpp>
#include <agentbox/job_names.hpp>
#include <agentbox/sandbox.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/alert_messages.hpp"
#include "host/admission/admission.hpp"
#include "host/scheduler/call_channel.hpp"

namespace agentbox::audit {
class BlobWriter;
}

namespace agentbox::host {

/// How a session and its steps are told apart from single calls in the audit log.
struct RecordLabel {
    std::string action{};      ///< Such as "session" or "read_file". Empty for source code and commands.
    std::string session_id{};  ///< For a step.
};

/// All that goes in a call's first record.
struct CallStart {
    const Job& job;
    const Files& files;  ///< Already moved out of `job`.
    const Screening& screening;
    const RecordLabel& label;
    const std::string& policy_fields;  ///< From describe_policy_for_log.
};

/// Builds the audit records of one call, each as a JSON object.
class AuditRecordBuilder {
public:
    /// `hidden` are values that none of the records may hold.
    AuditRecordBuilder(const detail::JobNames& names, AuditLog::Content content,
                       const std::string& session_id = {}, std::vector<std::string> hidden = {});

    [[nodiscard]] const std::string& call_id() const { return call_id_; }

    [[nodiscard]] std::string start(const CallStart& call) const;
    /// For a tool's call and for its answer. `key` says what `content` is.
    [[nodiscard]] std::string tool(const std::string& name, const char* key, std::string_view content) const;
    [[nodiscard]] std::string request(const NetworkRequest& request) const;
    /// Returns the record, and the same incident as a message for the alert helper.
    std::pair<std::string, protocol::Incident> incident(const Violation& violation);
    [[nodiscard]] std::string end(const Ending& ending, const std::vector<Violation>& violations);

    /// Notes input that comes after the start, for the end record. Any thread may call it.
    void add_input(std::string_view bytes);

    // The Recorder keeps these for each call.
    std::exception_ptr write_error;  ///< Set if recording one of the call's requests or incidents failed.
    std::optional<agents::Id> agent;
    bool counts_toward_promotion = false;
    std::uint64_t refusals_noted = 0;

private:
    [[nodiscard]] audit::BlobWriter blob_writer() const;
    [[nodiscard]] Violation masked(Violation violation) const;

    std::string call_id_;
    std::string common_fields_;  ///< A JSON object, of the fields that every record of the call has.
    AuditLog::Content content_;
    std::vector<std::string> hidden_;
    int incidents_ = 0;

    std::mutex input_mutex_;
    std::optional<crypto::Sha256> input_hash_;
    std::uint64_t input_size_ = 0;
    std::string input_;
};

/// The fields of a start record that are the same for all calls of one backend, as a JSON object.
std::string describe_policy_for_log(const Policy& policy, const Policy& ceiling, const Options& options);

}  // namespace agentbox::host
