// Resolving the paths that a program names.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "catch.hpp"
#include "cell/observe/locator.hpp"
#include "scratch_folder.hpp"

using namespace agentbox;

namespace {

using cell::FinalLink;

struct LinkedTree {
    ScratchFolder root;
    sys::Fd proc = sys::open_path("/proc", O_PATH);
    sys::Fd folder = sys::open_path(root.path(), O_PATH);
    cell::Locator locator{proc.get()};

    LinkedTree() {
        root.write("a/b/file", "");
        std::filesystem::create_symlink("/no/such", root / "a/b/out");
        std::filesystem::create_symlink("b", root / "a/link");
    }

    /// The location from the root, with a "?" if it does not exist.
    std::string locate(const std::string& path, FinalLink final_link = FinalLink::follow) {
        auto location = locator.locate(::getpid(), folder.get(), path, final_link);
        if (!location) return "nowhere";
        if (location->path.starts_with(root.path().string()))
            location->path.erase(0, root.path().string().size() + 1);
        return location->path + (location->exists || final_link == FinalLink::ignore ? "" : "?");
    }
};

}  // namespace

TEST_CASE("a path is located alike with links and without") {
    LinkedTree tree;
    for (const auto& start : std::array<std::string, 3>{"", "./", tree.root / ""}) {
        for (const std::string folder : {"a/b/", "a//./b/", "a/link/", "a/b/../b/"}) {
            const auto path = start + folder;
            CAPTURE(path);
            CHECK(tree.locate(path + "file") == "a/b/file");
            CHECK(tree.locate(path + "new") == "a/b/new?");
            CHECK(tree.locate(path + "no/new") == "a/b/no/new?");
            CHECK(tree.locate(path + "file/new") == "a/b/file/new?");
            CHECK(tree.locate(path + "out") == "/no/such?");
            CHECK(tree.locate(path + "out", FinalLink::keep) == "a/b/out");
            CHECK(tree.locate(path + "out", FinalLink::ignore) == "a/b/out");
            CHECK(tree.locate(path + "out/.", FinalLink::keep) == "/no/such?");
            CHECK(tree.locate(path + "out/new", FinalLink::ignore) == "/no/such/new");
            CHECK(tree.locate(path + "..", FinalLink::ignore) == "a");
        }
    }
    CHECK(tree.locate("/proc/thread-self/comm") == "/proc/self/comm");
    CHECK(tree.locate(sys::format("/proc/self/fd/{}/a/new", tree.folder.get())) == "a/new?");
}

TEST_CASE("a folder that changes between two calls is located anew") {
    LinkedTree tree;
    const auto move_to = [&](std::string_view name) {
        REQUIRE(::dup2(sys::open_path(tree.root / name, O_PATH).get(), tree.folder.get()) >= 0);
    };
    for (int repeat = 0; repeat < 3; ++repeat) CHECK(tree.locate("new") == "new?");
    move_to("a/b");
    CHECK(tree.locate("new") == "a/b/new?");
    std::filesystem::rename(tree.root / "a", tree.root / "moved");
    CHECK(tree.locate("new") == "moved/b/new?");
    std::filesystem::remove_all(tree.root / "moved");
    CHECK(tree.locate("new") == "nowhere");
}
