// The host's side of the protocol, against an init that has been taken over.

#include <random>

#include "base/sys/file.hpp"
#include "catch.hpp"
#include "host/local/cell_run.hpp"

using namespace agentbox;
using namespace agentbox::protocol;
using namespace std::chrono_literals;

namespace {

const Exit clean_exit{.ending = Exit::Ending::exited};

using Meddler = std::function<void(host::CallChannel&)>;

/// Plays these bytes to a run. With `hang_up` off, the cell then stays silent.
Result play_bytes(std::string_view bytes, bool hang_up = true, const Meddler& meddle = {}) {
    auto [host_end, cell_end] = sys::make_socket_pair();
    sys::write_all(cell_end.get(), bytes);
    if (hang_up) cell_end.close();
    const jobs::CheckedJob job{.limits = {.output = ByteSize{10}}};
    const host::Stage stage{.start = {.most_file_bytes = 100}, .timeout = meddle ? 1min : 50ms};
    const auto channel = std::make_shared<host::CallChannel>(std::make_shared<sys::Wakeup>(), "", false);
    REQUIRE(channel->mark_begun());
    host::ViolationCollector violations_seen{channel};
    auto cell =
        std::make_unique<host::Cell>(1, std::make_shared<host::Cell::ReleaseList>(), std::move(host_end));
    host::CellRun run{std::move(cell), stage, job, {}, nullptr, *channel, violations_seen};
    int meddlings_left = meddle ? 2 : 0;
    for (run.advance(); !run.has_ended(); run.advance()) {
        sys::PollSet events;
        run.watch(events);
        if (meddlings_left > 0) events.wake_at(sys::Clock::now());
        events.wait();
        if (meddlings_left-- > 0) meddle(*channel);
    }
    host::Ending ending;
    try {
        Result result = run.take_result(run.evidence());
        run.move_files_to(result);
        ending = std::move(result);
    } catch (const Error&) {
        ending = std::current_exception();
    }
    REQUIRE_NOTHROW(
        violations_seen.finish(std::move(ending)));  // On the library's thread, it would end the host.
    return channel->take_result();
}

std::string framed(const std::vector<FromCell>& messages) {
    std::string bytes;
    for (const auto& message : messages) {
        std::string body;
        Writer{body}.put(message);
        Writer{bytes}.put(body);
    }
    return bytes;
}

std::string refusal_of(const std::vector<FromCell>& messages) {
    return message_of<HostError>([&] { play_bytes(framed(messages)); });
}

std::vector<FromCell> honest_messages() {
    return {Output{false, "0123456789ab"},
            Attempt{Rule::outside_write, "/etc/x", 2},
            clean_exit,
            GotFile{"d/a", 2},
            FileData{"hi"},
            Omitted{"l", {}},
            Done{}};
}

}  // namespace

TEST_CASE("an honest init is believed, within the host's own bounds") {
    const auto result = play_bytes(framed(honest_messages()));
    CHECK(result.ok());
    CHECK(result.out == "0123456789");
    CHECK(result.truncated);
    CHECK(result.files == Files{{"d/a", "hi"}});
}

TEST_CASE("a file's name cannot leave the workspace") {
    for (const char* name : {"/etc/x", "../x", "a/../../x", "", ".", "a//b", "a/", "\xFF"}) {
        INFO(name);
        CHECK(has(refusal_of({clean_exit, GotFile{name, 0}, Done{}}), "a bad file name"));
    }
    CHECK(has(refusal_of({clean_exit, GotFile{"a", 0}, GotFile{"a/b", 0}, Done{}}), "a bad file name"));
}

TEST_CASE("files are held to their stated size, and to the limit") {
    CHECK(has(refusal_of({clean_exit, GotFile{"a", 101}}), "more bytes"));
    CHECK(has(refusal_of({clean_exit, GotFile{"a", 1}, FileData{"xy"}}), "wrong size"));
    CHECK(has(refusal_of({clean_exit, GotFile{"a", 2}, FileData{"x"}, Done{}}), "wrong size"));
    CHECK(has(refusal_of({clean_exit, FileData{"x"}}), "wrong size"));
}

TEST_CASE("a message out of turn ends the call") {
    CHECK(has(refusal_of({GotFile{"a", 0}}), "out of turn"));
    CHECK(has(refusal_of({Ready{}}), "out of turn"));
    CHECK(has(refusal_of({clean_exit, clean_exit}), "out of turn"));
    CHECK(has(refusal_of({clean_exit, Output{false, "late"}}), "out of turn"));
    CHECK(has(refusal_of({Exit{.ending = Exit::Ending::stopped}, Done{}}), "nothing explains"));
    CHECK(has(message_of<HostError>([] { play_bytes("\xFF\xFF\xFF\x7F"); }), "too large"));
}

TEST_CASE("an error from a cell is plain text") {
    CHECK(refusal_of({Failure{.message = "\x1B[2J"}}) == R"(\x1b[2J)");
}

TEST_CASE("a violation from a cell is plain text, of a rule that exists, and one of a bounded number") {
    std::vector<FromCell> flood{Attempt{Rule::lookup, "\x1B[2J" + std::string(9000, 'x')}};
    for (int each = 0; each < 500; ++each) flood.emplace_back(Attempt{Rule::lookup, std::to_string(each)});
    flood.insert(flood.end(), {clean_exit, Done{}});
    const auto violations = play_bytes(framed(flood)).violations;
    REQUIRE(violations.size() == 33);
    CHECK(violations.front().target.starts_with(R"(\x1b[2Jx)"));
    CHECK(violations.front().target.size() < 520);
    CHECK(has(refusal_of({Attempt{static_cast<Rule>(200), "x"}}), "unknown rule"));  // NOLINT(*EnumCast*)
}

TEST_CASE("an init that ignores its stop still times out") {
    const auto result = play_bytes(framed({Output{false, "begun"}}), false);
    CHECK(result.outcome == Outcome::timeout);
    CHECK(result.out == "begun");
    CHECK(result.files_omitted.contains("."));
}

TEST_CASE("an init that claims an exit and stalls can still be cancelled") {
    const auto began = sys::Clock::now();
    const auto result = play_bytes(framed({clean_exit}), false, [](auto& channel) { channel.cancel(); });
    CHECK(result.outcome == Outcome::cancelled);
    CHECK(result.files_omitted.contains("."));
    CHECK(sys::Clock::now() - began < 55s);  // Which tells this deadline from the one for files, of a minute.
}

TEST_CASE("results of tools that a cell does not read do not pile up") {
    const std::string flood(host::CallChannel::most_unread_replies * 2, 'x');
    const auto reply = [&](auto& channel) { channel.reply(flood); };
    CHECK(has(message_of<HostError>([&] { play_bytes(framed({Output{false, "a"}}), false, reply); }),
              "without reading"));
}

TEST_CASE("a system call's error is plain text, whatever file it names") {
    CHECK(has(message_of<std::system_error>([] { sys::open_path("/\x1B[2J", O_RDONLY); }), R"(/\x1b[2J)"));
}

TEST_CASE("damaged messages give a bounded result or an error") {
    std::mt19937 random{4};
    int refused = 0;
    for (int round = 0; round < 3000; ++round) {
        auto bytes = framed(honest_messages());
        bytes.at(random() % bytes.size()) = static_cast<char>(random());
        try {
            const auto result = play_bytes(bytes);
            REQUIRE(result.out.size() <= 10);
        } catch (const Error&) {
            ++refused;
        }
    }
    CHECK(refused > 1000);
}
