#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/activity.hpp"
#include "engine/cell_pool.hpp"
#include "engine/planner.hpp"
#include "engine/proxy_process.hpp"
#include "engine/recorder.hpp"
#include "engine/secrets.hpp"
#include "sys/doorbell.hpp"

namespace agentbox::engine {

/// Either may be empty.
ViolationCallback both(ViolationCallback first, const ViolationCallback& second);

/// The one thread that supervises all of a Sandbox's calls in this process.
class Engine {
public:
    /// Returns once a first cell has been built and any preloading is done.
    Engine(const Policy& policy, const Planner& planner, const Options& options);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    Engine(Engine&&) = delete;
    Engine& operator=(Engine&&) = delete;
    ~Engine() { close(); }

    [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
    [[nodiscard]] bool in_own_process() const { return doorbell_->in_own_process(); }

    Call start(Job job, std::shared_ptr<Lane> lane);

    /// What a session adds to a call.
    struct Extras {
        std::string action{};   ///< For the audit log. Empty for source and commands.
        std::string session{};  ///< Its id there.
        bool is_recorded = true;

        /// Answers a tool call. The trail is null where nothing is recorded.
        std::function<std::string(std::string_view call, Trail* trail)> on_tool_call{};
    };
    struct Submitted {
        Call call;
        std::shared_ptr<Exchange> exchange;
        std::string id;
    };
    Submitted submit(Task task, Job job, std::shared_ptr<Lane> lane, const Extras& extras);

    /// For a new call or session. Null if the policy has nothing of the kind.
    [[nodiscard]] std::shared_ptr<const Egress> egress_for(const Job& job) const;

    [[nodiscard]] const Planner& planner() const { return planner_; }
    [[nodiscard]] const protocol::TemplateReady& preloaded() const { return preloaded_; }
    [[nodiscard]] const Recorder* recorder() const { return recorder_.get(); }

    /// Has the thread look again at what it waits for.
    void wake() const { doorbell_->ring(); }

    void close();

private:
    void build_first(protocol::CellSpec spec);
    void loop();
    bool turn();
    bool admit();
    bool admit(std::list<Activity>& waiting, std::size_t most_active);
    void end_all(const Ending& ending);

    const Planner& planner_;
    ViolationCallback on_violation_;
    std::unique_ptr<Recorder> recorder_;
    SecretSources secrets_;
    bool has_egress_;
    std::unique_ptr<Redaction> redaction_;
    std::size_t most_active_;
    std::vector<std::string> warnings_;
    protocol::TemplateReady preloaded_;
    std::shared_ptr<const sys::Doorbell> doorbell_ = std::make_shared<sys::Doorbell>();

    std::mutex mutex_;
    std::list<Activity> arrived_;
    bool closing_ = false;

    // The thread's own.
    std::unique_ptr<ProxyProcess> proxy_;
    std::unique_ptr<CellPool> pool_;
    std::list<Activity> waiting_;
    std::list<Activity> waiting_steps_;  ///< They need no cell, so they never wait for one to be free.
    std::list<Activity> active_;

    std::once_flag joined_;
    std::thread thread_;
};

}  // namespace agentbox::engine
