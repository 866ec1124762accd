// When init pauses between reads of a program's output.

#include "cell/init/read_pacer.hpp"
#include "base/sys/fd.hpp"
#include "catch.hpp"

using namespace agentbox;

namespace {

using cell::ReadPacer;
using std::chrono::microseconds;

struct PacedPipe {
    sys::Pipe pipe = sys::make_pipe();
    ReadPacer pacer;
    sys::Clock::time_point now;

    /// Returns whether the read began a pause.
    bool read(std::size_t bytes, microseconds after) {
        pacer.note_read(pipe.read.get(), bytes, now += after);
        return pacer.pause_end().has_value();
    }

    /// Returns whether any read began a pause.
    bool read_for(microseconds length, std::size_t bytes, microseconds gap) {
        for (const auto end = now + length; now < end;) {
            if (read(bytes, gap)) return true;
        }
        return false;
    }
};

constexpr microseconds short_gap{10};

}  // namespace

TEST_CASE("a long run of small reads is paced, for as long as it lasts") {
    PacedPipe output;
    CHECK_FALSE(output.read_for(ReadPacer::window, 8, short_gap));
    REQUIRE(output.read(8, short_gap));
    CHECK(output.pacer.pause_end() == output.now + ReadPacer::pause);
    REQUIRE(output.read(200, ReadPacer::pause + short_gap));

    SECTION("the writer rests") {
        CHECK_FALSE(output.read(8, 2 * ReadPacer::longest_gap));
    }
    SECTION("the writer turns to bulk") {
        CHECK_FALSE(output.read(65536, ReadPacer::pause));
    }
    SECTION("input comes") {
        output.pacer.reset();
        CHECK_FALSE(output.read_for(ReadPacer::window, 8, short_gap));
    }
}

TEST_CASE("bulk output, slow output and what is not a pipe are never paced") {
    PacedPipe output;
    const auto length = 20 * ReadPacer::window;
    SECTION("bulk") {
        CHECK_FALSE(output.read_for(length, 4096, short_gap));
    }
    SECTION("slow") {
        CHECK_FALSE(output.read_for(length, 8, ReadPacer::pause));
    }
    SECTION("a socket") {
        output.pipe.read = sys::make_socket_pair().first;
        CHECK_FALSE(output.read_for(length, 8, short_gap));
    }
}
