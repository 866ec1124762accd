#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <agentbox/sandbox.hpp>

#include "features/agents/store.hpp"
#include "features/audit/writer.hpp"
#include "host/scheduler/alert_sender.hpp"
#include "host/scheduler/audit_record_builder.hpp"

namespace agentbox::host {

/// Puts calls in the audit log, hands incidents to the courier, and notes each agent's conduct. A start is
/// written by the caller, and the rest on this one's own thread, so that a slow disk delays no deadline.
class Recorder {
public:
    /// Nothing if there is no log, store or place for incidents.
    static std::unique_ptr<Recorder> for_options(const Policy& policy, const Options& options);

    Recorder(const Policy& policy, const Options& options);
    Recorder(const Recorder&) = delete;
    Recorder& operator=(const Recorder&) = delete;
    Recorder(Recorder&&) = delete;
    Recorder& operator=(Recorder&&) = delete;
    ~Recorder() { close(); }

    [[nodiscard]] bool has_log() const { return log_.has_value(); }
    [[nodiscard]] const agents::Store* store() const { return store_.get(); }

    /// Throws HostError if the start cannot be written.
    [[nodiscard]] std::shared_ptr<AuditRecordBuilder> begin(const Job& job, const Task& task,
                                                            const std::string& action,
                                                            const std::string& session) const;

    /// Throws HostError if it cannot be written.
    void record(std::string_view type, std::string_view fields) const {
        if (log_) log_->append(type, fields);
    }

    void record_request(std::shared_ptr<AuditRecordBuilder> trail, NetworkRequest request);
    void raise_incident(std::shared_ptr<AuditRecordBuilder> trail, Violation violation);

    /// Answers the caller once the end is written, and with a HostError if it cannot be.
    void finish(std::shared_ptr<AuditRecordBuilder> trail, Ending ending, std::vector<Violation> violations,
                std::shared_ptr<CallChannel> exchange);

    /// Returns once all is written. What comes later is done by the thread that asks.
    void close();

private:
    void later(std::function<void()> chore);
    void work();
    void pass_on(AuditRecordBuilder& trail, const Violation& violation);
    void note_conduct(const AuditRecordBuilder& trail, const Ending& ending,
                      const std::vector<Violation>& violations) const;

    std::optional<audit::Writer> log_;
    AuditLog::Content content_;
    Provisional rules_;
    std::unique_ptr<agents::Store> store_;
    std::optional<AlertSender> courier_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> chores_;
    bool closing_ = false;
    std::thread thread_;
};

/// The same options, with paths that hold from any folder. Throws PolicyError.
Options with_resolved_recording(Options options);

}  // namespace agentbox::host
