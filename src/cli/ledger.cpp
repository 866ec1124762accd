#include "cli/ledger.hpp"

#include <sys/file.h>

#include <limits>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/job_line.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

using Json = nlohmann::json;

/// 64-bit FNV-1a. It guards against a slip, not an attacker.
std::string digest_of(const Line& job) {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const char byte : job.text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
    return fmt::format("{:016x}", hash);
}

std::string opening_of_record(const Line& job) {
    return fmt::format(R"({{"id":{},"line":{},"digest":"{}",)", id_of(job), job.number, digest_of(job));
}

bool is_start_of_record(std::string_view text, const Line& job) {
    text = text.substr(0, text.find_last_not_of('\0') + 1);  // After a power cut, a file may end in zeros.
    const auto opening = opening_of_record(job);
    return opening.starts_with(text) || text.starts_with(opening);
}

}  // namespace

Ledger::Ledger(const std::optional<std::string>& path) {
    if (!path) return;
    const auto& file = file_.emplace(*path, O_RDWR | O_CREAT | O_APPEND);
    if (!file.size()) {
        throw PolicyError{fmt::format(
            "--results: {} is not a regular file; leave the option out to print them", file.name())};
    }
    if (::flock(file.fd(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        throw PolicyError{fmt::format("--results: another batch is writing to {}", file.name())};
    }
}

std::optional<Line> Ledger::resume(LineReader& jobs) {
    if (!file_) return std::nullopt;
    const auto& file = *file_;
    LineReader results{file.fd(), file.name(), std::numeric_limits<std::size_t>::max()};
    std::uint64_t whole = 0;
    while (const auto earlier = results.next()) {
        auto job = next_job_line(jobs);
        if (caught_signal() != 0) break;
        if (job && !earlier->has_newline && is_start_of_record(earlier->text, *job)) {
            if (::ftruncate(file.fd(), static_cast<off_t>(whole)) == 0) return job;
            throw std::system_error{errno, std::generic_category(), "cannot mend " + file.name()};
        }
        if (!job || !earlier->has_newline || !accept(*job, *earlier)) {
            throw PolicyError{
                fmt::format("--results: line {} of {} is not the result of {}. To resume, give the same "
                            "jobs; to start anew, name another file",
                            earlier->number, file.name(),
                            job ? fmt::format("the job on line {}", job->number) : "any of these jobs")};
        }
        whole = earlier->end;
    }
    return std::nullopt;
}

bool Ledger::accept(const Line& job, const Line& earlier) {
    auto record = Json::parse(earlier.text, nullptr, false);
    if (!record.is_object() || record["digest"] != digest_of(job)) return false;
    ++tally_.jobs;
    tally_.not_run += record.count("error");
    if (record["ok"] == false || record["passed"] == false) ++tally_.failed;
    tally_.bytes = job.end;
    return true;
}

void Ledger::record(const Line& job, const Result& result) {
    append(job, std::string_view{result.to_json()}.substr(1));
    if (!result.passed.value_or(result.ok())) ++tally_.failed;
}

void Ledger::record_error(const Line& job, const std::string& error) {
    append(job,
           fmt::format(R"("error":{}}})", Json(error).dump(-1, ' ', true, Json::error_handler_t::replace)));
    ++tally_.not_run;
}

void Ledger::append(const Line& job, std::string_view rest) {
    const auto line = fmt::format("{}{}\n", opening_of_record(job), rest);
    if (!write_to(file_ ? file_->fd() : STDOUT_FILENO, line)) return;
    ++tally_.jobs;
    tally_.bytes = job.end;
}

}  // namespace agentbox::cli
