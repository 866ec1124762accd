#include "tools/grade/grading.hpp"

#include <algorithm>
#include <cmath>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/language_table.hpp"
#include "tools/grade/cases.hpp"
#include "tools/grade/reply.hpp"

namespace agentbox::grading {
namespace {

constexpr int tries = 3;
// It leaves room for the tests beside it, in one source.
constexpr ByteSize longest_answer{bounds::source.bytes / 4};

bool is_passed(const GradedCase& each) {
    return each.verdict == Verdict::passed;
}

std::string own_name_of(const std::string& language, const Policy& policy) {
    if (const auto* built_in = policy::find_built_in(language, policy.languages))
        return std::string{built_in->name};
    if (policy.languages.contains(language)) return language;
    std::vector<std::string> names;
    for (const auto& row : policy::language_table(policy)) names.push_back(row.first);
    throw PolicyError{
        sys::format("unknown language {}; {}", sys::quoted(language), sys::suggest(language, names))};
}

/// What a model wrote is never an error, even if it is no text.
std::string as_source(const std::string& answer) try {
    return sys::to_valid_utf8(sys::plain_text(answer));
} catch (const PolicyError&) {
    return sys::to_valid_utf8(answer);
}

}  // namespace

Grading::Grading(std::shared_ptr<host::Dispatcher> dispatcher, std::string answer, std::string tests,
                 GradeOptions options)
    : dispatcher_{std::move(dispatcher)},
      answer_{std::move(answer)},
      tests_{std::move(tests)},
      options_{std::move(options)} {
    options_.language = own_name_of(options_.language, dispatcher_->ceiling());
    sys::at_place("timeout", [&] { policy::check_limit(options_.timeout); });
    sys::at_place("compile_timeout", [&] { policy::check_limit(options_.compile_timeout); });
    if (const auto tolerance = options_.tolerance;
        tolerance && !(*tolerance >= 0 && std::isfinite(*tolerance)))
        throw PolicyError{"tolerance: give a number, 0 or more"};
}

void Grading::prepare() {
    std::unique_lock lock{mutex_};
    if (has_ended_) return;
    ++busy_workers_;
    lock.unlock();
    std::exception_ptr error;
    try {
        problem_ = sys::at_place("tests",
                                 [&] { return read_problem(std::exchange(tests_, {}), options_.language); });
        if (options_.timeout) problem_.timeout = options_.timeout;
        if (options_.memory) problem_.memory = options_.memory;
        if (options_.compare) problem_.rules.compare = options_.compare;
        problem_.rules.tolerance = options_.tolerance.value_or(problem_.rules.tolerance);
        answer_ = as_source(answer_);
        if (options_.is_reply) answer_ = code_in_reply(answer_, options_.language, problem_);
        cells_.emplace(*dispatcher_, options_, problem_, answer_.substr(0, longest_answer.bytes));
    } catch (const std::exception&) {
        error = std::current_exception();
    }
    lock.lock();
    --busy_workers_;
    if (!error_) error_ = error;
    states_.resize(problem_.cases.size());
    end_ = error_ ? 0 : states_.size();
    finish_if_done();
}

std::size_t Grading::cases_left() const {
    const std::lock_guard lock{mutex_};
    return end_ - std::min(next_, end_);
}

CaseOutcome Grading::run_case(const Case& given, const std::stop_token& stop) {
    if (!cells_) throw CaseStopped{};
    if (!cells_->refusal().empty())
        return outcome_of(Verdict::blocked, sys::escape_controls(cells_->refusal()));
    if (answer_.size() > longest_answer.bytes)
        return outcome_of(Verdict::compile_error, "it is longer than " + to_string(longest_answer));
    auto* run = options_.language == "python" ? run_python_tests : run_source_tests;
    if (given.form == Case::Form::printed) run = run_printed_case;
    if (given.form == Case::Form::function) run = run_function_case;
    for (int tries_left = tries - 1;; --tries_left) try {
            return sys::at_place("tests",
                                 [&] { return run({*cells_, problem_, given, answer_, options_, stop}); });
        } catch (const HostError&) {
            if (tries_left == 0) throw;
        }
}

bool Grading::run_next_case() {
    std::unique_lock lock{mutex_};
    if (next_ >= end_) return false;
    const auto index = next_++;
    ++busy_workers_;
    const auto stop = states_[index].stop.get_token();
    lock.unlock();
    try {
        auto outcome = sys::as_host_error([&] { return run_case(problem_.cases[index], stop); });
        lock.lock();
        record(index, std::move(outcome));
    } catch (const std::exception&) {
        if (!lock) lock.lock();
        if (!stop.stop_requested() && !error_) {
            error_ = std::current_exception();
            stop_from(0);
        }
    }
    --busy_workers_;
    finish_if_done();
    return true;
}

void Grading::record(std::size_t index, CaseOutcome outcome) {
    if (options_.stop_at_failure && !std::ranges::all_of(outcome.parts, is_passed)) stop_from(index + 1);
    // Source tests are each compiled with the answer, but all other cases have one program.
    if (outcome.parts.front().verdict == Verdict::compile_error &&
        problem_.cases[index].form != Case::Form::source) {
        for (; next_ < end_; ++next_) states_[next_].outcome = outcome;
    }
    states_[index].outcome = std::move(outcome);
}

void Grading::stop_from(std::size_t index) {
    for (; end_ > index; --end_) states_[end_ - 1].stop.request_stop();
}

void Grading::finish_if_done() {
    if (has_ended_ || busy_workers_ > 0 || next_ < end_) return;
    try {
        if (!error_) grade_ = grade();
    } catch (const std::exception&) {
        error_ = std::current_exception();
    }
    cells_.reset();
    problem_ = {};
    has_ended_ = true;
    changed_.notify_all();
    if (wake_) wake_();
}

Grade Grading::grade() {
    Grade grade{.isolated = true, .violations = cells_ ? cells_->violations() : std::vector<Violation>{}};
    bool passes_with_no_answer = true;
    for (std::size_t index = 0; index < states_.size(); ++index) {
        auto& given = states_[index].outcome;
        auto outcome = index < end_ && given ? std::move(*given)
                                             : outcome_of(Verdict::skipped, "an earlier case failed");
        const auto passed = std::ranges::count_if(outcome.parts, is_passed);
        grade.score += static_cast<double>(passed) / static_cast<double>(outcome.parts.size());
        grade.isolated = grade.isolated && outcome.isolated &&
                         (options_.language == "python" || problem_.cases[index].form != Case::Form::source);
        passes_with_no_answer = passes_with_no_answer && outcome.passes_with_no_answer;
        for (auto& part : outcome.parts) {
            if (part.name.empty()) part.name = std::to_string(index + 1);
            grade.cases.push_back(std::move(part));
        }
    }
    if (passes_with_no_answer)
        throw PolicyError{"tests: an empty answer passes them; do they end with a call?"};
    grade.passed = std::ranges::all_of(grade.cases, is_passed);
    grade.score /= static_cast<double>(states_.size());
    return grade;
}

void Grading::cancel() {
    if (!dispatcher_->in_own_process()) return;
    const std::lock_guard lock{mutex_};
    if (has_ended_) return;
    if (!error_) error_ = std::make_exception_ptr(RunError{"the grading was cancelled"});
    stop_from(0);
    finish_if_done();
}

bool Grading::wait_for(Duration time) {
    if (!dispatcher_->in_own_process())
        throw PolicyError{"this grading belongs to the process from before the fork; start another"};
    std::unique_lock lock{mutex_};
    if (time > Duration::zero())
        changed_.wait_for(lock, std::min(time, bounds::time), [this] { return has_ended_; });
    return has_ended_;
}

Grade Grading::take_grade() {
    const std::lock_guard lock{mutex_};
    if (error_) std::rethrow_exception(error_);
    auto grade = std::exchange(grade_, std::nullopt);
    if (!grade) throw PolicyError{"this grade has been taken already"};
    return std::move(*grade);
}

void Grading::on_progress(std::function<void()> wake) {
    const std::lock_guard lock{mutex_};
    wake_ = std::move(wake);
    if (has_ended_ && wake_) wake_();
}

}  // namespace agentbox::grading
