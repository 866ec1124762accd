#include <algorithm>
#include <ranges>
#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;

static_assert(std::ranges::input_range<Results>);
static_assert(std::is_move_assignable_v<Results> && !std::is_copy_constructible_v<Results>);

namespace {

/// Jobs that print 0, 1, 2 and so on, with no line end.
std::vector<Job> counting_jobs(int count) {
    std::vector<Job> jobs;
    jobs.reserve(count);
    for (int number = 0; number < count; ++number)
        jobs.push_back({.argv = {"printf", std::to_string(number)}});
    return jobs;
}

std::string joined_output(Results& results) {
    std::string output;
    for (const Result& result : results) output += result.out;
    return output;
}

}  // namespace

TEST_CASE("map keeps the order, and goes on after a job's error") {
    Sandbox box;
    std::string printed;
    for (const Result& result :
         box.map({{.source = "import time; time.sleep(0.2); print(1)"}, {.argv = {"echo", "2"}}})) {
        printed += result.out;
        CHECK_FALSE(result.passed.has_value());
    }
    CHECK(printed == "1\n2\n");

    Results results = box.map({{.language = "cobol"}, {.source = "print(3)"}});
    CHECK_THROWS_AS(results.next(), PolicyError);
    CHECK(results.next().value_or(Result{}).out == "3\n");
    CHECK_FALSE(results.next());
}

TEST_CASE("a stop token ends an endless map") {
    Sandbox box;
    std::stop_source stop;
    int cancelled = 0;
    const auto forever = [&]() -> std::optional<Job> {
        return Job{.source = "print(); import time; time.sleep(50)",
                   .on_stdout = [&](std::string_view) { stop.request_stop(); }};
    };
    for (const Result& result : box.map(forever, {.parallel = 2, .stop = stop.get_token()})) {
        REQUIRE(result.outcome == Outcome::cancelled);
        ++cancelled;
    }
    CHECK(cancelled >= 8);
}

TEST_CASE("map grades each input, and keeps the cores busy behind a slow job") {
    Sandbox box;
    int taken = 0;
    Job slow = shell_job("while echo; do sleep 0.01; done");
    slow.on_stdout = [&](std::string_view) {
        if (taken > 30) throw CallbackFailure{};  // It runs until all the others have been taken.
    };
    const auto next_job = [&]() -> std::optional<Job> {
        const auto number = std::to_string(taken++);
        if (taken == 1) return slow;
        if (taken > 30) return std::nullopt;
        return Job{.argv = {"cat"}, .input = number + " \n", .expected = taken == 2 ? "other" : number};
    };
    Results results = box.map(next_job, {.parallel = 2});
    CHECK_THROWS_AS(results.next(), CallbackFailure);
    CHECK(results.next().value_or(Result{}).passed == false);
    for (const Result& result : results) CHECK(result.passed == true);
}

TEST_CASE("a map of no jobs ends at once, and stays ended") {
    Results results = Sandbox{}.map(std::vector<Job>{});
    CHECK((results.begin() == Results::end()));
    CHECK_FALSE(results.next());
}

TEST_CASE("the iterator works with ranges, and a second loop goes on where the first stopped") {
    Sandbox box;
    Results results = box.map(counting_jobs(6));
    auto found = std::ranges::find(results, "2", &Result::out);
    REQUIRE((found != Results::end()));
    const Result taken = std::move(*found);
    found++;
    CHECK(taken.out == "2");
    CHECK(found->out == "3");
    CHECK(joined_output(results) == "45");
}

TEST_CASE("an exception from the source of jobs takes that job's place") {
    Sandbox box;
    int taken = 0;
    Results results = box.map([&]() -> std::optional<Job> {
        if (++taken == 2) throw std::out_of_range{"no second job"};
        if (taken > 3) return std::nullopt;
        return Job{.argv = {"printf", std::to_string(taken)}};
    });
    CHECK(present(results.next()).out == "1");
    CHECK_ERROR(std::out_of_range, results.next(), "no second job");
    CHECK(joined_output(results) == "3");
    CHECK(taken == 4);
}

TEST_CASE("an exception in one job's callback leaves the other jobs running") {
    Sandbox box;
    auto jobs = counting_jobs(3);
    jobs.front() = endless_job([](std::string_view) { throw CallbackFailure{}; });
    Results results = box.map(jobs, {.parallel = 1});
    CHECK_THROWS_AS(results.next(), CallbackFailure);
    CHECK(joined_output(results) == "12");
}

TEST_CASE("map takes no job before it is read, or after a stop") {
    Sandbox box;
    int taken = 0;
    std::stop_source stop;
    const auto next_job = [&]() -> std::optional<Job> {
        ++taken;
        return Job{.argv = {"true"}};
    };
    Results results = box.map(next_job, {.stop = stop.get_token()});
    stop.request_stop();
    CHECK_FALSE(results.next());
    CHECK(taken == 0);
}

TEST_CASE("while has_job says no, map gives its results and asks for no job") {
    Sandbox box;
    int taken = 0;
    const auto next_job = [&]() -> std::optional<Job> {
        return Job{.argv = {"printf", std::to_string(++taken)}};
    };
    Results results = box.map(next_job, {.has_job = [] { return false; }});
    CHECK(present(results.next()).out == "1");
    CHECK(present(results.next()).out == "2");
    CHECK(taken == 2);
}

TEST_CASE("dropping Results cancels the jobs that it has taken") {
    Sandbox box{{}, {.max_cells = 1}};
    CHECK(present(box.map({{.argv = {"true"}}, endless_job(), endless_job()}).next()).ok());
    CHECK(runs_another_call(box));
}

TEST_CASE("Results can be moved midway, and outlive their Sandbox object") {
    Results first = Sandbox{}.map(counting_jobs(10), {.parallel = 1});
    CHECK(present(first.next()).out == "0");
    Results second = std::move(first);
    CHECK_FALSE(first.next());  // NOLINT(bugprone-use-after-move)
    CHECK(present(second.next()).out == "1");
    first = std::move(second);
    CHECK(joined_output(first) == "23456789");
}

TEST_CASE("map refuses to run no job at a time") {
    CHECK_ERROR(PolicyError, Sandbox{}.map(counting_jobs(1), {.parallel = 0}), "parallel");
}

TEST_CASE("wait_for gives up on a job that has not ended, and loses no result") {
    Sandbox box;
    std::stop_source stop;
    Results results =
        box.map({{.argv = {"echo", "1"}}, {.argv = {"sleep", "600"}}}, {.stop = stop.get_token()});
    REQUIRE(results.wait_for(patience));
    CHECK(results.wait_for(Duration::zero()));
    CHECK(results.next().value_or(Result{}).out == "1\n");

    CHECK_FALSE(results.wait_for(std::chrono::milliseconds{10}));
    stop.request_stop();
    CHECK(results.next().value_or(Result{}).outcome == Outcome::cancelled);
    CHECK(results.wait_for(Duration::zero()));
    CHECK_FALSE(results.next());
}
