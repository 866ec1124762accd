#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <agentbox/sandbox.hpp>

#include "base/protocol/alert_messages.hpp"
#include "base/sys/immovable.hpp"
#include "features/agents/store.hpp"
#include "features/audit/writer.hpp"
#include "host/scheduler/audit_record_builder.hpp"

namespace agentbox::host {

/// The host's end of agentbox-alerts. The destructor does not wait, since the helper finishes by itself.
class AlertSender {
public:
    /// Throws if a destination could never work.
    explicit AlertSender(const Options& options);
    ~AlertSender() { hang_up(); }
    AGENTBOX_IMMOVABLE(AlertSender);

    /// Starts another helper if this one is gone or stuck. Throws if that fails too.
    void hand_over(const protocol::Incident& incident);

private:
    void start();
    bool try_send(const protocol::ToAlerts& message);
    void hang_up();

    protocol::Destinations destinations_;
    protocol::Channel<protocol::ToAlerts, protocol::FromAlerts> channel_{sys::Fd{}, protocol::Peer::trusted};
};

/// Writes calls to the audit log, sends incidents to the alert helper, and updates each agent's standing. The
/// caller's thread writes the start record. The Recorder's own thread does the rest, so that a slow disk
/// delays no deadline.
class Recorder {
public:
    /// Null if there is no log, store or place for incidents.
    static std::unique_ptr<Recorder> for_options(const Policy& policy, const Options& options);

    Recorder(const Policy& policy, const Options& options);
    ~Recorder() { close(); }
    AGENTBOX_IMMOVABLE(Recorder);

    [[nodiscard]] bool has_log() const { return log_.has_value(); }
    [[nodiscard]] const agents::Store* store() const { return store_.get(); }

    /// Throws HostError if the start cannot be written.
    [[nodiscard]] std::shared_ptr<AuditRecordBuilder> begin(const CallStart& call,
                                                            std::vector<std::string> secret_values) const;

    /// Throws HostError if it cannot be written.
    void record(std::string_view type, std::string_view fields) const {
        if (log_) log_->append(type, fields);
    }

    void record_request(std::shared_ptr<AuditRecordBuilder> records, NetworkRequest request);
    void raise_incident(std::shared_ptr<AuditRecordBuilder> records, Violation violation);

    /// Answers the caller once the end is written, and with a HostError if it cannot be.
    void finish(std::shared_ptr<AuditRecordBuilder> records, Ending ending, std::vector<Violation> violations,
                std::shared_ptr<CallChannel> channel);

    /// Waits until everything is written. Later work runs on the thread that requests it.
    void close();

private:
    void later(std::function<void()> task);
    void work();
    void record_incident(AuditRecordBuilder& records, const Violation& violation);
    void note_outcome(const AuditRecordBuilder& records, const Ending& ending,
                      const std::vector<Violation>& violations) const;

    std::optional<audit::Writer> log_;
    AuditLog::Content content_;
    Provisional rules_;
    std::unique_ptr<agents::Store> store_;
    std::optional<AlertSender> alerts_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> tasks_;
    bool closing_ = false;
    std::thread thread_;
};

/// The same options, with absolute paths. Throws PolicyError.
Options with_resolved_recording(Options options);

}  // namespace agentbox::host
