// What a hostile cell could send as a tree of files. Every path is inside the test's own folder.

#include <filesystem>

#include "base/sys/file.hpp"
#include "base/trees/unpacker.hpp"
#include "catch.hpp"

using namespace agentbox;

namespace {

struct TreeFolders {
    TreeFolders() {
        std::string name = std::filesystem::temp_directory_path() / "agentbox-test-XXXXXX";
        top = ::mkdtemp(name.data());
        std::filesystem::create_directory(top / "outside");
        sys::create_file(top / "outside/file", "kept");
    }
    TreeFolders(const TreeFolders&) = delete;
    TreeFolders& operator=(const TreeFolders&) = delete;
    TreeFolders(TreeFolders&&) = delete;
    TreeFolders& operator=(TreeFolders&&) = delete;
    ~TreeFolders() {
        std::error_code ignored;
        std::filesystem::remove_all(top, ignored);
    }

    void unpack(const std::vector<trees::Entry>& entries, trees::Unpacker::Destination destination) const {
        std::filesystem::remove_all(top / "inside");
        std::filesystem::create_directory(top / "inside");
        const sys::Fd inside = sys::open_path(top / "inside", O_PATH);
        trees::Unpacker unpacker{inside.get(), destination};
        trees::Decoder decoder{unpacker};
        trees::Encoder encoder{[&](std::string_view bytes) { decoder.accept(bytes); }};
        for (const auto& entry : entries) encoder.add(entry);
        encoder.finish();
    }

    std::filesystem::path top;
};

}  // namespace

TEST_CASE("a tree that is unpacked on the host stays in its folder") {
    using Kind = trees::Entry::Kind;
    using Destination = trees::Unpacker::Destination;
    const TreeFolders folders;
    const std::string outside = folders.top / "outside";
    const trees::Entry link{.path = "link", .kind = Kind::link, .target = outside};

    folders.unpack({{"a", Kind::file, 06755}}, Destination::host);
    CHECK(std::filesystem::status(folders.top / "inside/a").permissions() ==
          static_cast<std::filesystem::perms>(0755));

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
        CHECK_THROWS(folders.unpack(entries, Destination::host));
        CHECK(sys::list_folder(outside) == std::vector<std::string>{"file"});
        CHECK(std::filesystem::hard_link_count(outside + "/file") == 1);
    }

    // In a cell, where links are followed, the same entries do get there.
    folders.unpack(attempts[2], Destination::cell);
    CHECK(std::filesystem::exists(outside + "/new"));
}

TEST_CASE("a tree's bytes must lie within their file") {
    const TreeFolders folders;
    const sys::Fd top = sys::open_path(folders.top, O_PATH);
    trees::Unpacker unpacker{top.get(), trees::Unpacker::Destination::host};
    trees::Decoder decoder{unpacker};
    trees::Encoder encoder{[&](std::string_view bytes) { decoder.accept(bytes); }};
    encoder.add({.path = "a", .size = 4});
    encoder.begin_extent({~std::uint64_t{0} - 1, 4});
    CHECK_THROWS_AS(encoder.finish(), protocol::ProtocolError);
}
