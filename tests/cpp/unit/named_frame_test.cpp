#include "base/protocol/named_frame.hpp"

#include <random>

#include "base/protocol/wire.hpp"
#include "catch.hpp"

namespace agentbox::protocol {

TEST_CASE("named frames are found however the stream is cut, and only their start is kept") {
    constexpr std::size_t most_kept = 20;
    std::mt19937 random{7};
    for (int round = 0; round < 200; ++round) {
        std::vector<std::string> contents(1 + (random() % 5));
        std::string stream;
        for (auto& content : contents) {
            for (auto left = random() % 40; left > 0; --left) content += "a 1\n"[random() % 4];
            stream += named_frame("kind", content);
        }
        NamedFrameReader reader{[](std::string_view, std::uint64_t) { return most_kept; }};
        std::size_t found = 0;
        for (std::string_view rest = stream; !rest.empty();) {
            auto piece = rest.substr(0, 1 + (random() % 30));
            rest.remove_prefix(piece.size());
            while (const auto frame = reader.take(piece)) {
                const auto& sent = contents.at(found++);
                REQUIRE(frame->kind == "kind");
                REQUIRE(frame->content == sent.substr(0, most_kept));
                REQUIRE(frame->is_cut == (sent.size() > most_kept));
            }
        }
        REQUIRE(found == contents.size());
    }
}

TEST_CASE("a named frame needs a short heading with a size") {
    for (const std::string& bad : {std::string(41, 'x'), std::string{"kind\n"}, std::string{"kind x\n"}}) {
        NamedFrameReader reader{[](std::string_view, std::uint64_t size) { return size; }};
        std::string_view bytes = bad;
        CHECK_THROWS_AS(reader.take(bytes), ProtocolError);
    }
}

}  // namespace agentbox::protocol
