#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "base/sys/immovable.hpp"
#include "host/local/cell.hpp"
#include "host/local/file_inbox.hpp"
#include "host/local/output_redactor.hpp"
#include "host/local/proxy_link.hpp"
#include "host/local/verdict.hpp"
#include "host/planning/program.hpp"
#include "host/scheduler/violation_collector.hpp"
#include "host/session/report_reader.hpp"

namespace agentbox::host {

/// A file, link or folder that is put in the cell before its command starts.
struct Upload {
    std::string path;
    std::string_view bytes;
    protocol::Node node{};
    bool has_begun = false;
};

/// The host's side of the protocol with init, for one stage. Sends the files and input, enforces the time
/// limits, and collects the results. The cell's messages may be out of order, oversized or malformed.
class CellRun {
public:
    /// The references and the uploads' bytes must outlive the run. `redactor` is null if nothing is masked.
    CellRun(std::unique_ptr<Cell> cell, const Stage& stage, const jobs::CheckedJob& job,
            std::deque<Upload> uploads, std::unique_ptr<OutputRedactor> redactor, CallChannel& caller,
            ViolationCollector& violations);
    ~CellRun();
    AGENTBOX_IMMOVABLE(CellRun);

    /// Checks the deadlines, handles the caller's requests, and sends what it can without blocking.
    void advance();
    void watch(sys::PollSet& events);
    void stop(Outcome reason);
    /// Ends the run without waiting for init.
    void abandon();

    [[nodiscard]] Cell& cell() const { return *cell_; }
    [[nodiscard]] const Evidence& evidence() const { return evidence_; }
    /// True once init has finished, and the cell's proxy has reported all that the program did.
    [[nodiscard]] bool has_ended() const {
        return is_init_done() &&
               (proxy() == nullptr || (flush_number_ && proxy()->has_flushed(*flush_number_)));
    }

    // Call these in this order, after the run has ended.

    /// The outcome, output and usage. Throws if there is no verdict to give.
    Result take_result(const Evidence& evidence);
    /// A copy of all the returned files, except those that had to be masked.
    [[nodiscard]] overlay::Tree returned_tree() const;
    /// Moves the files into the result, as changes to those that the cell was given.
    void move_files_to(Result& result);

    // For the cell's proxy.
    void report_refusal(const protocol::Attempt& attempt);
    void report_request(const NetworkRequest& request) { violations_.add(request); }
    [[nodiscard]] bool is_stopped_by(const protocol::Attempt& attempt) const;

private:
    enum class Phase : std::uint8_t { sending, running, collecting, ended };

    [[nodiscard]] bool is_init_done() const { return phase_ == Phase::ended; }
    [[nodiscard]] ProxyLink* proxy() const { return cell_->proxy.get(); }
    [[nodiscard]] bool is_streamed(bool is_stderr) const;
    /// A compiler's files go only to the next stage, so they are not masked.
    [[nodiscard]] bool masks_files() const { return redactor_ && !stage_.is_compiler; }

    void send_files();
    void send_input();
    void send_controls();
    void check_clocks(sys::Clock::time_point now);
    void flush_proxy();

    void receive();
    void expect(Phase phase) const;
    void accept(const protocol::Output& output);
    void accept(protocol::Attempt attempt);
    void accept(const protocol::Exit& exit);
    [[nodiscard]] std::optional<Outcome> limit_passed_by(const protocol::Exit& exit) const;
    void keep(const protocol::Output& output);
    [[nodiscard]] std::optional<sys::Clock::time_point> next_release() const;
    void release_held_output();
    void end_with(const std::exception_ptr& error);

    std::unique_ptr<Cell> cell_;
    const Stage& stage_;
    const jobs::CheckedJob& job_;
    std::deque<Upload> uploads_;
    std::unique_ptr<OutputRedactor> redactor_;
    CallChannel& caller_;
    ViolationCollector& violations_;

    Phase phase_ = Phase::sending;
    std::size_t input_credit_ = protocol::input_window;
    bool input_ended_ = false;
    sys::Clock::time_point began_ = sys::Clock::now();
    std::optional<sys::Clock::time_point> deadline_;
    std::optional<sys::Clock::time_point> next_cpu_check_;
    std::size_t bytes_since_stop_ = 0;
    std::optional<std::uint64_t> flush_number_;

    Evidence evidence_;
    std::exception_ptr error_;
    Result result_;
    std::optional<ReportReader> report_;  ///< For Python in a session.
    std::uint64_t stdout_bytes_ = 0;      ///< Those that the redactor holds back too.
    FileInbox inbox_;
};

}  // namespace agentbox::host
