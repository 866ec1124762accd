#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "host/local/cell.hpp"
#include "host/local/file_inbox.hpp"
#include "host/local/output_redactor.hpp"
#include "host/local/proxy_link.hpp"
#include "host/planning/task.hpp"
#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/report_reader.hpp"
#include "host/scheduler/violation_collector.hpp"

namespace agentbox::host {

/// Supervises one step in one cell: sends its files and input, keeps its clocks, and gathers what comes
/// back. Nothing that the cell says is trusted to be in turn, bounded or well formed.
class Run {
public:
    /// `built` is what an earlier step compiled. The references must outlive this.
    Run(std::unique_ptr<Cell> cell, const Task& task, const Step& step, const Files& built,
        CallChannel& exchange, ViolationCollector& witness);

    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    Run(Run&&) = delete;
    Run& operator=(Run&&) = delete;
    ~Run();

    /// Acts on the clocks and on the caller's wishes, and sends what can be sent.
    void advance();
    void watch(sys::PollSet& events);

    [[nodiscard]] bool ended() const {
        return is_over() && (!gate() || (ticket_ && gate()->is_settled(*ticket_)));
    }

    /// Once it has ended. Throws if there is no verdict to give.
    Result conclude();

    void stop(Outcome reason);

    // For a session's own run.
    [[nodiscard]] Cell& cell() const { return *cell_; }
    [[nodiscard]] std::optional<Outcome> stop_reason() const { return stop_reason_; }

    /// Ends without waiting for init.
    void abandon();

    // For its gate.
    void see_refusal(const protocol::Attempt& attempt);
    void see_request(const NetworkRequest& request) { witness_.see(request); }
    [[nodiscard]] bool is_stopped_by(const protocol::Attempt& attempt) const;

private:
    enum class Phase : std::uint8_t { sending, running, collecting, ended };

    struct Upload {
        std::string path;
        std::string_view bytes;
        protocol::Node node{};
        bool begun = false;
    };

    [[nodiscard]] bool is_over() const { return phase_ == Phase::ended; }
    [[nodiscard]] ProxyLink* gate() const { return cell_->gate.get(); }

    // In run_egress.cpp.
    void provision(const Egress& egress);
    void settle_gate();
    [[nodiscard]] std::optional<sys::Clock::time_point> next_release() const;
    void release_output();

    void send_files();
    void send_input();
    void check_clocks(sys::Clock::time_point now);
    void send_controls();
    void hear();
    void settle_with_session();
    void fill_in_usage();
    void report_limits(bool lost_a_process);
    void expect(Phase phase) const;
    void accept(const protocol::Output& output);
    void keep(const protocol::Output& output);
    void accept(protocol::Attempt attempt);
    void accept(const protocol::Exit& exit);
    void end_with(const std::exception_ptr& error);
    [[nodiscard]] bool is_streamed(bool is_stderr) const;
    [[nodiscard]] std::optional<Duration> cpu_time() const;

    std::unique_ptr<Cell> cell_;
    const Task& task_;
    const Step& step_;
    CallChannel& exchange_;
    ViolationCollector& witness_;
    Phase phase_ = Phase::sending;
    std::deque<Upload> uploads_;
    std::size_t input_credit_ = protocol::input_window;
    bool input_ended_ = false;
    sys::Clock::time_point began_ = sys::Clock::now();
    std::optional<sys::Clock::time_point> deadline_;
    std::optional<sys::Clock::time_point> next_cpu_check_;
    std::optional<Outcome> stop_reason_;
    std::size_t bytes_since_stop_ = 0;
    std::optional<protocol::Exit> exit_;
    bool collected_ = false;
    FileInbox inbox_;
    std::exception_ptr error_;
    Result result_;
    std::optional<ReportReader> report_;
    bool was_refused_ = false;            ///< Init has said why it could not go on.
    cgroups::LimitCounts counts_before_;  ///< Read only for a tenant.
    std::optional<OutputRedactor> redactor_;
    std::optional<std::uint64_t> ticket_;  ///< For its gate's last reports.
};

}  // namespace agentbox::host
