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

constexpr std::string_view opening = R"({"id":)";

/// 64-bit FNV-1a. It guards against a slip, not an attacker.
std::string digest_of(const Line& job) {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const char byte : job.text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
    return fmt::format("{:016x}", hash);
}

/// After a power cut, the end of a file may read as zeros.
bool is_start_of_record(std::string_view text) {
    text = text.substr(0, std::min(text.find('\0'), opening.size()));
    return opening.starts_with(text);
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

void Ledger::resume(LineReader& jobs) {
    if (!file_) return;
    LineReader results{file_->fd(), file_->name(), std::numeric_limits<std::size_t>::max()};
    std::uint64_t whole = 0;
    while (const auto earlier = results.next()) {
        const bool was_cut_short =
            !earlier->has_newline && is_start_of_record(earlier->text) &&
            (!Json::accept(earlier->text) || earlier->text.find(R"("digest":)") != std::string::npos);
        if (was_cut_short) {
            if (::ftruncate(file_->fd(), static_cast<off_t>(whole)) == 0) return;
            throw std::system_error{errno, std::generic_category(), "cannot mend " + file_->name()};
        }
        const auto job = next_job_line(jobs);
        if (caught_signal() != 0) return;
        if (!job || !earlier->has_newline || !accept(*job, *earlier)) {
            throw PolicyError{
                fmt::format("--results: line {} of {} is not the result of {}. To resume, give the same "
                            "jobs; to start anew, name another file",
                            earlier->number, file_->name(),
                            job ? fmt::format("the job on line {}", job->number) : "any of these jobs")};
        }
        whole = earlier->end;
    }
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

void Ledger::record(const Line& job, const std::string& id, const Result& result) {
    append(job, id, std::string_view{result.to_json()}.substr(1));
    if (!result.passed.value_or(result.ok())) ++tally_.failed;
}

void Ledger::record_error(const Line& job, const std::string& id, const std::string& error) {
    append(job, id,
           fmt::format(R"("error":{}}})", Json(error).dump(-1, ' ', true, Json::error_handler_t::replace)));
    ++tally_.not_run;
}

void Ledger::append(const Line& job, const std::string& id, std::string_view rest) {
    const auto line = fmt::format(R"({}{},"line":{},"digest":"{}",{}{})", opening, id, job.number,
                                  digest_of(job), rest, '\n');
    if (!write_to(file_ ? file_->fd() : STDOUT_FILENO, line)) return;
    ++tally_.jobs;
    tally_.bytes = job.end;
}

}  // namespace agentbox::cli
