#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <set>

#include <agentbox/session.hpp>

#include "host/scheduler/dispatcher.hpp"
#include "host/session/session_state.hpp"
#include "host/session/tool_calls.hpp"
#include "host/session/unreported_changes.hpp"

namespace agentbox::host {

/// Who reads a step's result. If the library does, the changed files are kept for the caller's next result.
enum class Reader : bool { caller, library };

/// The implementation of Session. Turns each request into a step, on the caller's thread.
class SessionImpl {
public:
    /// Submits the session, which may not be used before finish_opening(). With a `trunk`, the new session is
    /// a branch. It keeps the trunk's policy and secrets, since the copied files may hold those secrets.
    SessionImpl(std::shared_ptr<Dispatcher> dispatcher, SessionOptions options,
                const SessionImpl* trunk = nullptr);

    /// A step that ends when the cell has been built.
    [[nodiscard]] Call& first_step() const { return *first_step_; }
    void finish_opening();
    void cancel();

    Call start(Job job, Reader reader = Reader::caller);
    std::shared_ptr<Call> spawn(Job job);

    /// Returns what the operation printed. Throws FileError.
    std::string run_file_operation(protocol::Action action, const std::string& path, std::string input = {},
                                   ByteSize most = bounds::input);
    /// All that is in one of the writable places, or has been written to an overlay.
    overlay::Tree collect(const std::string& place, bool is_for_a_branch = false);

    std::uint16_t forward(std::uint16_t port, std::uint16_t host_port);
    void tighten(const std::vector<NetworkRule>& rules);
    Changes changes();
    std::unique_ptr<SessionImpl> branch();
    Result close();

    [[nodiscard]] const Dispatcher& dispatcher() const { return *dispatcher_; }
    /// Null unless the session has an overlay.
    [[nodiscard]] overlay::Baseline* baseline() const { return state_->baseline.get(); }
    [[nodiscard]] bool is_closed() const { return own_.channel->has_ended(); }

private:
    Submitted submit_own_call(const SessionImpl* trunk);
    [[noreturn]] void throw_why_not_opened();
    void check_open();
    void fill_in_names(Job& job) const;
    Submission prepare_code(Job job, RunCode request);
    Submission prepare(Job job, StepRequest request, std::optional<RecordLabel> label);
    Submitted submit(Submission step);
    /// Runs a step of the library's own, which the audit log calls `action`.
    Result run_step(Job job, StepRequest request, const char* action);
    void report_changes_of(const std::shared_ptr<CallChannel>& step, Reader reader);
    void forget_changes(protocol::Action action, const std::string& path, std::string_view printed);
    void refuse_to_write_back_masks(const std::string& path, std::string_view bytes);
    Nodes files_for_branch();
    void await_end();

    std::shared_ptr<Dispatcher> dispatcher_;
    SessionOptions options_;
    std::shared_ptr<const Tools> tools_;
    Job own_job_;                       ///< The session's inputs, variables and names.
    std::optional<Standing> standing_;  ///< The agent's standing when the session opened.
    std::shared_ptr<CachedBackend> backend_;
    std::shared_ptr<SessionState> state_;
    Submitted own_;  ///< The call that lasts as long as the session.
    std::unique_ptr<Call> first_step_;
    std::function<void()> copy_from_trunk_;
    std::shared_ptr<UnreportedChanges> unreported_ = std::make_shared<UnreportedChanges>();

    std::mutex credentials_mutex_;
    /// Credentials found in any step's code. A later step's output may contain them.
    std::vector<std::string> credentials_;

    std::mutex masked_reads_mutex_;
    std::set<std::string> masked_reads_;  ///< Files that read_file has returned with a mask.

    std::mutex tightenings_mutex_;
    std::vector<std::vector<NetworkRule>> tightenings_;
    std::atomic<bool> has_lost_network_ = false;

    /// One thread at a time may wait for the session's own call. That call's callback may use the session.
    std::recursive_mutex own_mutex_;
    std::optional<Result> last_result_;

    std::mutex spawned_mutex_;
    std::list<std::pair<std::shared_ptr<Call>, std::shared_ptr<CallChannel>>> spawned_;
};

}  // namespace agentbox::host
