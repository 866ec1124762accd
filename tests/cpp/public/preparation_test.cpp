#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("a level with nothing to prepare is refused") {
    CHECK_ERROR(PolicyError, prepare(Isolation::container), "name microvm or wasm");
}

TEST_CASE("unpack_image needs a policy with an image that exists") {
    Policy policy;
    CHECK_ERROR(PolicyError, unpack_image(policy), "filesystem.image");
    policy.filesystem.image = "/no/such/image.tar";
    CHECK_ERROR(PolicyError, unpack_image(policy), "/no/such/image.tar");
}

TEST_CASE("the store and the builder name what is missing") {
    const ScratchFolder folder;
    CHECK_FALSE(find_image("no-such-image"));
    CHECK_ERROR(PolicyError, remove_image("no-such-image"), "no image has the name");
    CHECK_ERROR(PolicyError, import_image(folder / "absent", "name"), "absent");
    CHECK_ERROR(PolicyError, build(folder.path(), "name"), "Dockerfile");
}

TEST_CASE("build_image refuses an unknown runtime, and writes nothing") {
    const ScratchFolder folder;
    CHECK_ERROR(PolicyError, build_image(folder / "root", "cobol"), "cobol");
    CHECK(std::filesystem::is_empty(folder.path()));
}
