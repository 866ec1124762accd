#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <set>

#include <agentbox/session.hpp>

#include "features/overlay/baseline.hpp"
#include "host/scheduler/scheduler.hpp"
#include "host/session/session_state.hpp"
#include "host/session/tool_calls.hpp"
#include "host/session/unreported_changes.hpp"

namespace agentbox::host {

/// Who gets a step's result. Changes that come in one of the library's own are kept for the caller's next.
enum class Reader : bool { caller, library };

/// A session on its callers' threads.
class SessionImpl {
public:
    /// It is not to be used before `finish_opening`. A branch keeps its trunk's policy, and its secrets,
    /// since its files may hold them.
    SessionImpl(std::shared_ptr<Engine> engine, SessionOptions options, const SessionImpl* trunk = nullptr);

    /// It does nothing, and ends when the cell is built.
    [[nodiscard]] Call& first_step() const { return *first_step_; }
    void finish_opening();
    void cancel();

    Call start(Job job, Reader reader = Reader::caller);
    std::shared_ptr<Call> spawn(Job job);

    /// Runs an action on a path, and returns what it printed. Throws FileError.
    std::string run_errand(protocol::Action action, const std::string& path, std::string input = {},
                           ByteSize most = bounds::input);

    /// Puts on record something that the caller has done to the session.
    void note(const std::string& action, std::vector<std::string> details);

    /// All that is in one of the writable places, or has been written to an overlay.
    overlay::Tree collect(const std::string& place, bool stays_inside = false);

    void tighten(const std::vector<NetworkRule>& rules);

    Changes changes();
    std::unique_ptr<SessionImpl> branch();
    Result close();

    [[nodiscard]] SessionState& occupancy() const { return *occupancy_; }
    [[nodiscard]] const Engine& engine() const { return *engine_; }
    [[nodiscard]] const Planner* planner() const { return realm_->planner(); }

    /// Null unless it has an overlay.
    [[nodiscard]] overlay::Baseline* baseline() const { return baseline_.get(); }
    [[nodiscard]] bool is_closed() const { return own_.exchange->has_ended(); }

private:
    Engine::Submitted open(const SessionImpl* trunk);
    [[noreturn]] void throw_why_not_opened();
    Engine::Submitted submit(Task task, Job job, std::shared_ptr<Lane> lane, Engine::Extras extras);
    void pass_on_changes(const std::shared_ptr<CallChannel>& step, Reader reader);
    void forget_changes(protocol::Action action, const std::string& path, std::string_view printed);
    void refuse_to_write_back_masks(const std::string& path, std::string_view bytes);
    void await_end();
    void check_open();
    void take_names(Job& job) const;
    Task prepare_step(Job& job, const std::vector<std::string>& tools, bool is_background);
    Task empty_step(Job& job) const;

    std::shared_ptr<Engine> engine_;
    SessionOptions options_;
    std::vector<std::string> tool_names_;
    std::shared_ptr<const Tools> tools_;
    Job own_job_;
    std::optional<Standing> standing_;  ///< When it was opened.
    std::shared_ptr<Realm> realm_;
    std::shared_ptr<overlay::Baseline> baseline_;
    std::shared_ptr<overlay::Tree> last_tree_;  ///< Of an overlay, once the session has ended by itself.
    std::shared_ptr<UnreportedChanges> unreported_ = std::make_shared<UnreportedChanges>();
    std::shared_ptr<SessionState> occupancy_;
    std::shared_ptr<const Egress> egress_;
    std::mutex credentials_mutex_;
    std::vector<std::string> credentials_;  ///< One step's may be in another's output.
    Engine::Submitted own_;
    std::unique_ptr<Call> first_step_;
    std::function<void()> take_over_from_trunk_;

    std::mutex masked_reads_mutex_;
    std::set<std::string> masked_reads_;  ///< Files that read_file has returned with a mask.

    std::mutex tightenings_mutex_;
    std::vector<std::vector<NetworkRule>> tightenings_;
    std::atomic<bool> is_cut_off_ = false;

    std::recursive_mutex
        own_mutex_;  ///< One thread at a time may wait for a call. Its callback may use the session.
    std::optional<Result> last_result_;
    std::mutex spawned_mutex_;
    std::list<std::pair<std::shared_ptr<Call>, std::shared_ptr<CallChannel>>> spawned_;
};

}  // namespace agentbox::host
