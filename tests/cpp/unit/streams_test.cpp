// Init's ends of a program's streams.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "base/sys/file.hpp"
#include "catch.hpp"
#include "cell/init/streams.hpp"

using namespace agentbox;

namespace {

/// Puts a folder in the place of the pipe's other end, so that reading and writing it fail.
void spoil_other_end(const sys::Fd& end) {
    const auto pipe = sys::status_of(end.get()).st_ino;
    const sys::Fd folder = sys::open_path("/", O_RDONLY | O_DIRECTORY);
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
        const int other = std::stoi(entry.path().filename());
        const auto status = sys::status_of(other);
        if (other != end.get() && S_ISFIFO(status.st_mode) && status.st_ino == pipe)
            REQUIRE(::dup2(folder.get(), other) == other);
    }
}

}  // namespace

TEST_CASE("a stream that fails is an error, and one that has ended is not") {
    auto [to_host, host] = sys::make_socket_pair();
    protocol::ChannelFromCell channel{std::move(to_host), protocol::Peer::trusted};
    cell::Streams streams{channel};
    auto program = streams.open_pipes();
    REQUIRE(streams.accept(protocol::Input{"input"}));

    SECTION("its input fails") {
        spoil_other_end(program[0]);
        CHECK_THROWS_AS(streams.pass_input(), std::system_error);
    }
    SECTION("its output fails") {
        spoil_other_end(program[1]);
        CHECK_THROWS_AS(streams.relay_rest(), std::system_error);
    }
    SECTION("its output has ended") {
        program[1].close();
        CHECK_NOTHROW(streams.relay_rest());
    }
}
