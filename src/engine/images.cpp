#include "engine/images.hpp"

#include <agentbox/preparation.hpp>
#include <agentbox/sandbox.hpp>

#include "engine/helper_process.hpp"
#include "engine/image_writer.hpp"
#include "engine/levels.hpp"
#include "levels/cache.hpp"
#include "policy/checks.hpp"
#include "policy/wording.hpp"
#include "sys/file.hpp"
#include "sys/text.hpp"

namespace agentbox {
namespace engine {
namespace {

constexpr const char* source_in_cell = "/image";
constexpr auto memory_besides_files = mebibytes(512);

Policy policy_for_unpacking(const Policy& given, const std::filesystem::path& source) {
    Policy policy;
    policy.warm = false;
    policy.observe.enabled = false;
    policy.limits.timeout = std::chrono::minutes{30};
    policy.limits.disk = given.filesystem.image_size;
    policy.limits.memory = ByteSize{(2 * given.filesystem.image_size.bytes) + memory_besides_files.bytes};
    policy.limits.cgroup = given.limits.cgroup;
    policy.limits.move_to_leaf = given.limits.move_to_leaf;
    policy.filesystem.read.emplace_back(source, source_in_cell);
    policy.languages["python"].expose = {helper_folder() / "agentbox-unpack"};
    return policy;
}

/// With no folder, it only finds the digest.
std::string read_image(Sandbox& box, ByteSize most, const std::filesystem::path& folder = {}) {
    ImageWriter writer{folder, most.bytes};
    const Result result =
        box.exec({.argv = {helper_folder() / "agentbox-unpack", folder.empty() ? "identify" : "unpack",
                           source_in_cell, std::to_string(most.bytes)},
                  .on_stdout = [&](std::string_view bytes) { writer.accept(bytes); }});
    if (result.exit_code == 2) throw HostError{sys::replace_all(printable(result.err), "\\x0a", "\n")};
    if (!result.ok())
        throw PolicyError{result.exit_code == 1 ? printable(result.err) : "reading it " + result.summary()};
    return writer.digest();
}

}  // namespace

policy::Runtimes runtimes_for(const Policy& policy) {
    if (!policy.filesystem.image) return {};
    const auto most = policy.filesystem.image_size;
    Sandbox box{policy_for_unpacking(policy, *policy.filesystem.image),
                {.on_warning = [](std::string_view) {}, .single_call = true}};
    return policy::at_place("filesystem.image", [&] {
        const auto digest = read_image(box, most);
        const auto folder = levels::cache_folder() / "images" / digest;
        levels::fill_once(folder, [&](const std::filesystem::path& partial) {
            if (read_image(box, most, partial) != digest)
                throw PolicyError{"it changed while it was being read"};
        });
        policy::Runtimes image{std::filesystem::canonical(folder / "root"), "sha256:" + digest};
        const auto assignments = sys::try_read_file(folder / "environment").value_or("");
        for (const auto each : sys::split(assignments, {"\0", 1})) {
            if (const auto equals = each.find('='); equals != std::string_view::npos && equals > 0)
                image.environment[std::string{each.substr(0, equals)}] = each.substr(equals + 1);
        }
        return image;
    });
}

}  // namespace engine

std::string unpack_image(const Policy& policy) {
    policy.validate();
    if (!policy.filesystem.image) throw PolicyError{"filesystem.image: the policy names none"};
    return engine::as_host_error([&] { return engine::runtimes_for(policy).digest; });
}

}  // namespace agentbox
