#pragma once

#include <memory>
#include <optional>

#include "engine/cell_pool.hpp"
#include "engine/exchange.hpp"
#include "engine/run.hpp"
#include "engine/task.hpp"

namespace agentbox::engine {

/// How many more calls of one `map` may run. Only the engine's thread changes it.
using Lane = std::shared_ptr<std::size_t>;

/// One call on the engine's thread: a cell and a run for each of its steps in turn.
class Activity {
public:
    Activity(Task task, std::shared_ptr<Exchange> exchange, Lane lane)
        : task_{std::move(task)}, exchange_{std::move(exchange)}, lane_{std::move(lane)} {}

    [[nodiscard]] Exchange& exchange() const { return *exchange_; }
    [[nodiscard]] const Lane& lane() const { return lane_; }

    /// Does all that can be done without waiting. True once the caller has been answered.
    bool advance(CellPool& pool);
    void watch(sys::PollSet& events);

private:
    std::optional<Result> take_steps(CellPool& pool);
    bool obtain_cell(CellPool& pool);
    std::optional<Result> after_compiling(Result compiler);
    void tell(Result& result, const std::string& text);

    Task task_;
    std::shared_ptr<Exchange> exchange_;
    Lane lane_;
    std::size_t step_ = 0;
    Files built_;
    std::shared_ptr<Claim> claim_;
    std::optional<Run> run_;
};

}  // namespace agentbox::engine
