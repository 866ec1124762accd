#include "fixtures.hpp"

using namespace agentbox;

namespace {

/// Edits a small project in an overlay. The cell and its Sandbox are gone when this returns.
Changes edit_project(const ScratchFolder& project) {
    project.write("edited", "old\n");
    project.write("removed", "old\n");
    project.write("untouched", "old\n");
    Job job = shell_job("echo new > edited; rm removed; mkdir d; echo new > d/added");
    job.overlay = project.path();
    const auto result = Sandbox{}.exec(job);
    result.check();
    return present(result.changes);
}

}  // namespace

TEST_CASE("an overlay's changes reach the host only when they are applied") {
    const ScratchFolder project;
    const auto changes = edit_project(project);
    std::map<std::string, std::string_view> kinds;
    for (const auto& change : changes.files) kinds[change.path] = to_string(change.kind());
    CHECK(kinds == decltype(kinds){{"d/added", "added"}, {"edited", "modified"}, {"removed", "deleted"}});
    CHECK(changes.folders_added == std::vector<std::string>{"d"});
    CHECK(project.read("edited") == "old\n");
    CHECK(project.read("removed") == "old\n");

    CHECK(changes.apply().empty());
    CHECK(project.read("edited") == "new\n");
    CHECK(project.read("d/added") == "new\n");
    CHECK(project.read("removed") == "no such file");
    CHECK_NOTHROW(changes.apply());
}

TEST_CASE("apply writes nothing if the host has changed one of the files, unless that one is left") {
    const ScratchFolder project;
    const auto changes = edit_project(project);
    project.write("edited", "the host's\n");
    CHECK_ERROR(PolicyError, changes.apply(), "edited");
    CHECK(project.read("d/added") == "no such file");

    const auto left = changes.apply({.leave = {"edited"}});
    CHECK(left.at("edited") == left_on_request);
    CHECK(project.read("edited") == "the host's\n");
    CHECK(project.read("d/added") == "new\n");
}

TEST_CASE("a git hook is applied only on request") {
    const ScratchFolder project;
    project.write(".git/HEAD", "ref: refs/heads/main\n");
    Session session = Sandbox{}.session({.overlay = project.path()});
    session.write_file(".git/hooks/pre-commit", "true");
    const auto changes = session.changes();
    CHECK(changes.apply().contains(".git/hooks/pre-commit"));
    CHECK(project.read(".git/hooks/pre-commit") == "no such file");
    changes.apply({.git_settings = true});
    CHECK(project.read(".git/hooks/pre-commit") == "true");
}

TEST_CASE("what git ignores is applied only on request, also from encoded changes") {
    const ScratchFolder project;
    project.write(".git/HEAD", "ref: refs/heads/main\n");
    project.write(".gitignore", "*.o\n");
    Session session = Sandbox{}.session({.overlay = project.path()});
    session.write_file("a.o", "built");
    auto changes = session.changes();
    CHECK(changes.ignored == std::vector<std::string>{"a.o"});
    CHECK(changes.diff().empty());
    CHECK(changes.apply().empty());
    CHECK(project.read("a.o") == "no such file");

    const auto encoded = changes.encode_outside_diff();
    CHECK_ERROR(PolicyError, changes.decode_outside_diff(encoded.substr(0, encoded.size() - 1)),
                "not encoded");
    changes.decode_outside_diff(encoded);
    CHECK(changes.apply({.ignored = true}).empty());
    CHECK(project.read("a.o") == "built");
}

TEST_CASE("a diff is in git's format, and can just name a binary file") {
    using Version = Change::Version;
    const Changes changes{
        .files = {{.path = "image", .after = Version{.data = std::string{"a\0b", 3}}},
                  {.path = "text", .before = Version{"same\nold\n"}, .after = Version{"same\nnew\n"}}}};
    CHECK(changes.files.at(0).is_binary());
    CHECK_FALSE(changes.files.at(1).is_binary());
    CHECK(has(changes.diff(), "GIT binary patch\nliteral 3\n"));
    CHECK(has(changes.diff({.binary = false}), "Binary files /dev/null and b/image differ\n"));
    CHECK(has(changes.diff(), "--- a/text\n+++ b/text\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n"));
    CHECK(Changes{}.diff().empty());

    const ScratchFolder folder;
    changes.save_diff(folder / "saved.diff");
    CHECK(folder.read("saved.diff") == changes.diff());
}
