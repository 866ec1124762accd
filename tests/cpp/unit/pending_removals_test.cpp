#include "host/local/pending_removals.hpp"

#include "base/sys/file.hpp"
#include "catch.hpp"
#include "scratch_folder.hpp"

using namespace agentbox;

TEST_CASE("A file that the host edits after its removal was planned stays") {
    const ScratchFolder folder;
    for (const auto* name : {"gone/edited", "gone/plain", "edited"}) folder.write(name, "old");
    const sys::Fd top = sys::open_path(folder.path(), O_PATH);
    const protocol::HidePatterns hiding{{}};
    std::set<std::string> reported;
    host::PendingRemovals removals{
        top.get(), hiding,
        host::PendingRemovals::Callbacks{
            .time_from_cell = [](const std::string&) { return std::optional<std::int64_t>{}; },
            .on_removed = [](const std::string&) {},
            .on_kept = [&](const std::string& path, const std::string&) { reported.insert(path); }}};

    removals.add("gone");
    removals.add("edited");
    for (const auto* name : {"gone/edited", "edited"}) folder.write(name, "newer");
    removals.end_round();

    CHECK(reported == std::set<std::string>{"edited", "gone/edited"});
    CHECK(folder.read("edited") == "newer");
    CHECK(folder.read("gone/edited") == "newer");
    CHECK(folder.read("gone/plain") == "no such file");
}
