#pragma once

#include <memory>
#include <optional>

#include "base/protocol/input_file.hpp"
#include "host/local/cell_pool.hpp"
#include "host/local/cell_run.hpp"
#include "host/planning/task.hpp"
#include "host/remote/remote_run.hpp"
#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/concurrency_limit.hpp"
#include "host/scheduler/violation_collector.hpp"

namespace agentbox::host {

/// One call on the engine's thread: a cell and a run for each of its steps in turn.
class Activity {
public:
    Activity(Task task, std::shared_ptr<CallChannel> exchange, std::shared_ptr<Lane> lane,
             ViolationCollector witness)
        : task_{std::move(task)},
          exchange_{std::move(exchange)},
          lane_{std::move(lane)},
          witness_{std::move(witness)} {}

    Activity(const Activity&) = delete;
    Activity& operator=(const Activity&) = delete;
    Activity(Activity&&) = delete;
    Activity& operator=(Activity&&) = delete;
    ~Activity();

    [[nodiscard]] CallChannel& exchange() const { return *exchange_; }
    [[nodiscard]] bool is_step() const { return task_.is_step(); }

    /// Whether its map and its tenant have room for it, and no other call is compiling its source.
    [[nodiscard]] bool may_begin() const;
    void begin();

    /// Does all that can be done without waiting. True once the caller has been answered.
    bool advance();
    void watch(sys::PollSet& events);

    void finish(Ending ending);

private:
    std::optional<Result> take_steps();
    std::optional<Result> ask_server(RemoteRequest& request);
    bool obtain_cell();
    [[nodiscard]] std::size_t whole_input_size() const;
    bool make_input_file();
    void send_input_file(Cell& cell);
    void start_run(std::unique_ptr<Cell> cell);
    void end_run();
    [[nodiscard]] std::array<Lane*, 2> lanes() const;
    std::optional<Result> after_compiling(const Result& compiler);

    void tell(Result& result, const std::string& text);

    Task task_;
    std::shared_ptr<CallChannel> exchange_;
    std::shared_ptr<Lane> lane_;
    ViolationCollector witness_;
    bool begun_ = false;
    bool is_compiling_ = false;
    std::size_t step_ = 0;
    std::shared_ptr<Claim> claim_;
    std::optional<protocol::InputFileMaker> input_file_;
    std::optional<Run> run_;
    std::unique_ptr<RemoteRun> remote_run_;
};

}  // namespace agentbox::host
