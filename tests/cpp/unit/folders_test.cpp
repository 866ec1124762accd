#include <fcntl.h>

#include "base/sys/file.hpp"
#include "catch.hpp"
#include "scratch_folder.hpp"

TEST_CASE("a folder that another process removes while it is open is empty") {
    const ScratchFolder scratch;
    scratch.write("folder/file", "");
    const auto folder = agentbox::sys::open_path(scratch / "folder", O_RDONLY | O_DIRECTORY);
    CHECK(agentbox::sys::list_folder(folder.get()) == std::vector<std::string>{"file"});
    std::filesystem::remove_all(scratch / "folder");
    CHECK(agentbox::sys::list_folder(folder.get()).empty());
}
