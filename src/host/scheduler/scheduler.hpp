#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/sys/wakeup.hpp"
#include "host/admission/admission.hpp"
#include "host/scheduler/backend_cache.hpp"
#include "host/scheduler/recorder.hpp"
#include "host/scheduler/scheduled_call.hpp"

namespace agentbox::host {

/// Either may be empty.
ViolationCallback both(ViolationCallback first, const ViolationCallback& second);

/// The one thread that supervises all of a Sandbox's calls in this process.
class Engine {
public:
    /// Returns once a first cell has been built and any preloading is done.
    /// The references must outlive it.
    Engine(const Policy& policy, const std::shared_ptr<const TaskMaker>& maker, const Options& options,
           const ToolRegistry& manifests);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    Engine(Engine&&) = delete;
    Engine& operator=(Engine&&) = delete;
    ~Engine() { close(); }

    [[nodiscard]] const std::vector<std::string>& warnings() const { return own_realm_->warnings(); }
    [[nodiscard]] bool in_own_process() const { return wakeup_->in_own_process(); }

    Call start(Job job, std::shared_ptr<Lane> lane);

    /// What a session adds to a call.
    struct Extras {
        std::string action{};   ///< For the audit log. Empty for source and commands.
        std::string session{};  ///< Its id there.
        bool is_recorded = true;

        /// Answers a tool call. The trail is null where nothing is recorded.
        std::function<std::string(std::string_view call, AuditRecordBuilder* trail)> on_tool_call{};
    };
    struct Submitted {
        Call call;
        std::shared_ptr<CallChannel> exchange;
        std::string id;
    };
    Submitted submit(Task task, Job job, std::shared_ptr<Lane> lane, const Extras& extras);

    /// The one that a new call or session is for, open. It holds the job within that one's policy.
    std::shared_ptr<Realm> realm_for(Job& job, std::optional<Standing> standing);

    [[nodiscard]] const Policy& ceiling() const { return ceiling_; }
    [[nodiscard]] const Options& options() const { return options_; }
    [[nodiscard]] Admission& admission() { return admission_; }
    [[nodiscard]] const Recorder* recorder() const { return recorder_.get(); }

    /// Has the thread look again at what it waits for.
    void wake() const { wakeup_->notify(); }

    void close();

private:
    void loop();
    bool turn();
    bool admit();
    bool admit(std::list<Activity>& waiting, std::size_t most_active);
    void end_all(const Ending& ending);

    const Policy& ceiling_;
    const Options& options_;
    std::unique_ptr<Recorder> recorder_;
    Admission admission_;
    std::size_t most_active_;
    std::shared_ptr<Realm> own_realm_;
    Realms other_realms_;
    std::shared_ptr<const sys::Wakeup> wakeup_ = std::make_shared<sys::Wakeup>();

    std::mutex mutex_;
    std::list<Activity> arrived_;
    bool closing_ = false;

    // The thread's own.
    std::list<Activity> waiting_;
    std::list<Activity> waiting_steps_;  ///< They need no cell, so they never wait for one to be free.
    std::list<Activity> active_;

    std::once_flag joined_;
    std::thread thread_;
};

}  // namespace agentbox::host
