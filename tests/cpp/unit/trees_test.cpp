// What a hostile cell could send as a tree of files. Every path is inside the test's own folder.

#include <filesystem>

#include "base/sys/file.hpp"
#include "base/trees/unpacker.hpp"
#include "catch.hpp"
#include "scratch_folder.hpp"

using namespace agentbox;

namespace {

void unpack_anew(const std::filesystem::path& folder, const std::vector<trees::Entry>& entries,
                 trees::Unpacker::Destination destination) {
    std::filesystem::remove_all(folder);
    std::filesystem::create_directory(folder);
    const sys::Fd top = sys::open_path(folder, O_PATH);
    trees::Unpacker unpacker{top.get(), destination};
    trees::Decoder decoder{unpacker};
    trees::Encoder encoder{[&](std::string_view bytes) { decoder.accept(bytes); }};
    for (const auto& entry : entries) encoder.add(entry);
    encoder.finish();
}

}  // namespace

TEST_CASE("a tree that is unpacked on the host stays in its folder") {
    using Kind = trees::Entry::Kind;
    using Destination = trees::Unpacker::Destination;
    const ScratchFolder scratch;
    scratch.write("outside/file", "kept");
    const auto inside = scratch / "inside";
    const std::string outside = scratch / "outside";
    const trees::Entry link{.path = "link", .kind = Kind::link, .target = outside};

    unpack_anew(inside, {{"a", Kind::file, 06755}}, Destination::host);
    CHECK(std::filesystem::status(inside / "a").permissions() == static_cast<std::filesystem::perms>(0755));

    const std::vector<std::vector<trees::Entry>> attempts{
        {{"../outside/new", Kind::file, 0644}},
        {{outside + "/new", Kind::file, 0644}},
        {link, {"link/new", Kind::file, 0644}},
        {link, {"link/file", Kind::gone}},
        {link, {.path = "name", .kind = Kind::hard_link, .target = "link/file"}},
        {{.path = "name", .kind = Kind::hard_link, .target = "../outside/file"}},
    };
    for (const auto& entries : attempts) {
        INFO(entries.back().path);
        CHECK_THROWS(unpack_anew(inside, entries, Destination::host));
        CHECK(sys::list_folder(outside) == std::vector<std::string>{"file"});
        CHECK(std::filesystem::hard_link_count(outside + "/file") == 1);
    }

    // In a cell, where links are followed, the same entries do get there.
    unpack_anew(inside, attempts[2], Destination::cell);
    CHECK(std::filesystem::exists(outside + "/new"));
}

TEST_CASE("a tree's bytes must lie within their file") {
    const ScratchFolder scratch;
    const sys::Fd top = sys::open_path(scratch.path(), O_PATH);
    trees::Unpacker unpacker{top.get(), trees::Unpacker::Destination::host};
    trees::Decoder decoder{unpacker};
    trees::Encoder encoder{[&](std::string_view bytes) { decoder.accept(bytes); }};
    encoder.add({.path = "a", .size = 4});
    encoder.begin_extent({~std::uint64_t{0} - 1, 4});
    CHECK_THROWS_AS(encoder.finish(), protocol::ProtocolError);
}
