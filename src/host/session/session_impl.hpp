#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <set>

#include <agentbox/session.hpp>

#include "base/trees/tree_messages.hpp"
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
    ~SessionImpl() { queue_.finish(); }
    AGENTBOX_IMMOVABLE(SessionImpl);

    /// A step that ends when the cell has been built.
    [[nodiscard]] Call& first_step() const { return *first_step_; }
    [[nodiscard]] bool is_branch() const { return copy_from_trunk_ != nullptr; }
    void finish_opening();
    void cancel();

    Call start(Job job, Reader reader = Reader::caller);
    Call start_shell(Job job);
    std::shared_ptr<Call> spawn(Job job);

    /// For operations that must not block their caller. A step waits for those that came before it.
    [[nodiscard]] WorkQueue& queue() { return queue_; }

    /// Throws PolicyError in one of this session's tools, where waiting for the interpreter would never end.
    void refuse_in_tool(const char* action) const;

    // In checkpoints.cpp.
    Checkpoint checkpoint();
    void rollback(const Checkpoint& checkpoint);

    /// Returns what the operation printed. Throws FileError.
    std::string run_file_operation(protocol::Action action, const std::string& path, std::string input = {},
                                   ByteSize most = bounds::input);

    // In tree_transfer.cpp. Each throws FileError. `user` is as for a Job.

    /// Gives `output` the stream of a pack_tree or pack_changes.
    void read_tree(FileOperation operation, std::vector<std::string> arguments, const trees::Output& output,
                   const std::string& user = {});
    /// Has `produce` write the stream of an unpack_tree or unpack_changes.
    void write_tree(protocol::Action action, const std::string& path,
                    const std::function<void(const trees::Output&)>& produce, const std::string& user = {});
    /// Throws a PolicyError that starts with `action`, unless the session's cell is on this host.
    [[nodiscard]] const Planner& local_planner(std::string_view action) const;

    /// All that is in one of the writable places, or has been written to an overlay.
    overlay::Tree collect(const std::string& place, bool is_for_a_branch = false);

    std::uint16_t forward(std::uint16_t port, std::uint16_t host_port);
    void tighten(const std::vector<NetworkRule>& rules);
    void restrict_network(const std::optional<std::vector<NetworkRule>>& rules);
    /// In link.cpp. The first throws unless the session can be linked with `other`.
    void check_can_link_with(const SessionImpl& other) const;
    void join_network(LinkNetwork request);
    Changes changes();
    /// In branch.cpp.
    std::unique_ptr<SessionImpl> branch();
    [[nodiscard]] const std::vector<std::string>& variables_lost() const { return variables_lost_; }
    Result close();

    [[nodiscard]] const Dispatcher& dispatcher() const { return *dispatcher_; }
    [[nodiscard]] const std::string& workspace() const { return state_->places.workspace; }
    /// Null unless the session has an overlay.
    [[nodiscard]] overlay::Baseline* baseline() const { return state_->baseline.get(); }
    [[nodiscard]] bool is_closed() const { return own_.channel->has_ended() || state_->is_closed(); }

private:
    Submitted submit_own_call(const SessionImpl* trunk);
    [[noreturn]] void throw_why_not_opened();
    void check_open();
    void fill_in_names(Job& job) const;
    Submission prepare_code(Job job, StepRequest request);
    Submission prepare(Job job, StepRequest request, std::optional<RecordLabel> label);
    Submitted submit(Submission step);
    /// Runs a step of the library's own, which the audit log calls `action`.
    Result run_step(Job job, StepRequest request, const char* action);
    void report_changes_of(const std::shared_ptr<CallChannel>& step, Reader reader);
    void forget_changes(protocol::Action action, const std::string& path, std::string_view printed);
    void refuse_to_write_back_masks(const std::string& path, std::string_view bytes);
    [[nodiscard]] std::string name_in_workspace(const std::string& path) const;
    [[nodiscard]] bool has_image_root() const;
    Nodes files_for_branch();
    /// Empty if there is nothing to copy.
    using CopyToBranch = std::function<void(SessionImpl&)>;
    CopyToBranch root_for_branch();
    CopyToBranch shell_for_branch();
    CopyToBranch variables_for_branch();
    Result run_state_operation(StateOperation operation, std::vector<std::string> checkpoints);
    /// Returns null if there are none.
    std::shared_ptr<Call> drop_released_checkpoints();
    /// Keeps a step from being cancelled, though nobody may wait for it.
    std::shared_ptr<Call> keep_running(Submitted step);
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
    CopyToBranch copy_from_trunk_;
    std::vector<std::string> variables_lost_;
    std::atomic<bool> has_used_interpreter_ = false;
    std::atomic<bool> has_used_shell_ = false;
    std::shared_ptr<UnreportedChanges> unreported_ = std::make_shared<UnreportedChanges>();

    std::mutex credentials_mutex_;
    /// Credentials found in any step's code. A later step's output may contain them.
    std::vector<std::string> credentials_;

    std::mutex masked_reads_mutex_;
    std::set<std::string> masked_reads_;  ///< Files that read_file has returned with a mask.

    void change_rules(const char* action, const std::vector<NetworkRule>& rules, protocol::Rules::Use use);

    std::mutex tightenings_mutex_;
    std::vector<std::vector<NetworkRule>> tightenings_;
    std::optional<std::vector<NetworkRule>> restriction_;
    std::atomic<bool> has_lost_network_ = false;
    std::atomic<bool> is_linked_ = false;

    /// One thread at a time may wait for the session's own call. That call's callback may use the session.
    std::recursive_mutex own_mutex_;
    std::optional<Result> last_result_;

    std::mutex spawned_mutex_;
    std::list<std::pair<std::shared_ptr<Call>, std::shared_ptr<CallChannel>>> spawned_;

    std::mutex checkpoints_mutex_;
    std::map<std::string, std::weak_ptr<const std::string>>
        checkpoints_;  ///< Each name, and the caller's handle.
    std::uint64_t checkpoints_made_ = 0;

    WorkQueue queue_{[this] { dispatcher_->wake_scheduler(); }};
};

/// Throws the FileError for a file operation that has failed.
[[noreturn]] void throw_file_error(protocol::Action action, const std::string& path, const Result& result);

}  // namespace agentbox::host

/// For the library's own tools.
struct agentbox::detail::SessionAccess {
    static host::SessionImpl& impl_of(const Session& session) { return session.impl(); }
    /// A Session that does not own its implementation.
    static Session view_of(host::SessionImpl& session) {
        return Session{{std::shared_ptr<void>{}, &session}};
    }
};
