#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <iterator>
#include <optional>

#include <agentbox/call.hpp>
#include <agentbox/export.hpp>
#include <agentbox/result.hpp>

namespace agentbox {

namespace detail {
struct BindingAccess;
}
namespace host {
class ConcurrencyLimit;
}

/// The results of Sandbox::map, in the jobs' order. A bounded number of jobs is started ahead of the reader.
/// Destroying the Results cancels them.
class AGENTBOX_API Results {
public:
    /// Returns the next result, or nothing at the end. If that job failed, throws its error; next() may then
    /// be called again.
    std::optional<Result> next();

    /// Delivers the next job's output for at most `time`. Returns true if next() will not block. If no job is
    /// running, it may also block in the map's `next_job`.
    bool wait_for(Duration time);

    class Iterator {
    public:
        using value_type = Result;
        using difference_type = std::ptrdiff_t;

        explicit Iterator(Results& results) : results_{&results} { ++*this; }
        Result& operator*() const { return results_->current_; }
        Result* operator->() const { return &results_->current_; }
        Iterator& operator++() {
            auto result = results_->next();
            ended_ = !result;
            if (result) results_->current_ = std::move(*result);
            return *this;
        }
        void operator++(int) { ++*this; }
        bool operator==(std::default_sentinel_t /*end*/) const { return ended_; }

    private:
        Results* results_;
        bool ended_ = false;
    };

    Iterator begin() { return Iterator{*this}; }
    static std::default_sentinel_t end() { return {}; }

    Results(Results&&) = default;             // NOLINT(*-noexcept-move-*): a deque's is not.
    Results& operator=(Results&&) = default;  // NOLINT(*-noexcept-move-*)
    Results(const Results&) = delete;
    Results& operator=(const Results&) = delete;
    ~Results() = default;

private:
    friend class Sandbox;
    friend struct detail::BindingAccess;

    Results(std::function<std::optional<Call>()> start_next, std::function<bool()> has_job,
            std::shared_ptr<host::ConcurrencyLimit> limit, std::stop_token stop);
    /// Takes the next job's call out of the queue, without waiting for it.
    std::optional<Call> next_call();
    /// Call this while waiting for the call from next_call(). Delivers the violations of later calls, and
    /// starts more jobs if other cores are idle. Returns how long to wait before calling it again.
    Duration look_ahead();
    void take_jobs(std::size_t until, bool may_wait);

    std::function<std::optional<Call>()> start_next_;  ///< Also keeps the Sandbox's helpers alive.
    std::function<bool()> has_job_;
    bool jobs_ended_ = false;
    std::shared_ptr<host::ConcurrencyLimit> limit_;
    std::chrono::steady_clock::time_point waiting_since_;
    std::stop_token stop_;
    std::deque<Call> calls_;
    std::optional<Call> awaited_;
    Result current_;
};

}  // namespace agentbox
