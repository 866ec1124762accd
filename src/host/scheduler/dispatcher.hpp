#pragma once

#include <agentbox/call.hpp>

#include "base/sys/immovable.hpp"
#include "host/admission/admission.hpp"
#include "host/scheduler/recorder.hpp"
#include "host/scheduler/scheduler.hpp"
#include "host/scheduler/work_queue.hpp"

namespace agentbox::host {

/// Calls both callbacks. Either may be empty.
ViolationCallback call_both(ViolationCallback first, const ViolationCallback& second);

/// A call, session or step that is ready for the scheduler.
struct Submission {
    Job job;
    std::shared_ptr<CachedBackend> backend;
    std::unique_ptr<Execution> execution;
    Screening screening{};
    std::optional<RecordLabel> label = RecordLabel{};  ///< If empty, the call is not in the audit log.
    std::shared_ptr<ConcurrencyLimit> limit{};
    /// Returns the frame that answers a tool call of the interpreter. The builder is null if nothing is
    /// recorded.
    std::function<std::string(std::string_view call, AuditRecordBuilder* records)> on_tool_call{};
};

struct Submitted {
    Call call;
    std::shared_ptr<CallChannel> channel;
    std::string id;  ///< In the audit log.
};

/// A Sandbox's state in one process. On the caller's thread, the dispatcher admits each job, has a backend
/// prepare it, records its start, and hands it to the scheduler.
class Dispatcher {
public:
    /// Returns once a first cell has been built and any preloading is done. The references must outlive it.
    Dispatcher(const Policy& ceiling, const BackendStarter& own_backend, const Options& options,
               const ToolRegistry& tools);
    ~Dispatcher() { close(); }
    AGENTBOX_IMMOVABLE(Dispatcher);

    /// Starts a single call. The calls of one map share the last two arguments.
    Call start(Job job, std::shared_ptr<ConcurrencyLimit> limit = nullptr,
               CompilationCache* compilations = nullptr);

    /// Returns the backend for the job's tool, standing and tenant, starting it if needed, and narrows the
    /// job to its policy.
    std::shared_ptr<CachedBackend> backend_for(Job& job, std::optional<Standing> standing);

    Submitted submit(Submission submission);

    /// Cancels the calls under way, and ends the helpers.
    void close();

    [[nodiscard]] const std::vector<std::string>& warnings() const {
        return backends_.own()->backend().warnings();
    }
    [[nodiscard]] bool in_own_process() const { return scheduler_.wakeup()->in_own_process(); }
    void wake_scheduler() const { scheduler_.wakeup()->notify(); }

    [[nodiscard]] const Policy& ceiling() const { return ceiling_; }
    [[nodiscard]] const Options& options() const { return options_; }
    [[nodiscard]] Admission& admission() { return admission_; }
    /// Prepares the sessions of start_session, in order.
    [[nodiscard]] WorkQueue& openings() { return openings_; }
    /// Null if nothing is recorded.
    [[nodiscard]] const Recorder* recorder() const { return recorder_.get(); }

private:
    const Policy& ceiling_;
    const Options& options_;
    std::unique_ptr<Recorder> recorder_;
    Admission admission_;
    BackendCache backends_;
    Scheduler scheduler_;
    WorkQueue openings_;
};

}  // namespace agentbox::host
