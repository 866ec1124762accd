#include "features/images/unpack_cell.hpp"

#include "base/launcher/helper_process.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "features/images/internal_options.hpp"

namespace agentbox::images {
namespace {

constexpr auto largest_image_message = mebibytes(5);

std::filesystem::path unpack_program() {
    return launcher::helper_folder() / "agentbox-unpack";
}

Sandbox sandbox_to_unpack_in(const Policy& given, const UnpackCell::Reach& reach) {
    Policy policy;
    policy.warm = false;
    policy.observe.enabled = false;
    policy.limits.timeout = std::chrono::hours{6};
    policy.limits.open_files = 4096;  // One for each level of a tree.
    policy.limits.cgroup = given.limits.cgroup;
    policy.limits.move_to_leaf = given.limits.move_to_leaf;
    policy.languages["python"].expose = {unpack_program()};
    Options options{.on_warning = [](std::string_view) {}, .single_call = true};
    if (reach.layer.empty()) {
        policy.limits.disk =
            given.filesystem.image_size;  // It bounds the copy of a source that cannot be mounted.
    } else {
        policy.user = "root";
        options.internal = std::make_shared<detail::InternalOptions>(
            detail::InternalOptions{.store_folder = protocol::Bind{reach.layer, protocol::layer_place}});
    }
    return Sandbox{policy, std::move(options)};
}

Job job_to_unpack(const UnpackCell::Reach& reach, std::vector<std::string> arguments,
                  OutputCallback on_output) {
    arguments.insert(arguments.begin(), unpack_program());
    Job job{.argv = std::move(arguments), .on_stdout = std::move(on_output), .keep_input_open = true};
    if (!reach.source.empty()) job.read.emplace_back(reach.source, protocol::image_source_place);
    return job;
}

}  // namespace

UnpackCell::UnpackCell(const Policy& policy, const Reach& reach, std::vector<std::string> arguments,
                       OutputCallback on_output)
    : box_{sandbox_to_unpack_in(policy, reach)},
      call_{box_.start(job_to_unpack(reach, std::move(arguments), std::move(on_output)))} {}

void UnpackCell::write(std::string_view input) {
    if (call_.write(input)) return;
    finish();
    refuse_image_output("an end before all of it was read");
}

Result UnpackCell::finish() {
    call_.close_input();
    Result result = call_.wait();
    if (result.exit_code == 127)  // The dynamic loader's status for a missing library.
        throw HostError{sys::format(
            "an image needs libarchive and OpenSSL: {}\n  Run: sudo apt-get install libarchive13 libssl3",
            printable(sys::trim(result.err)))};
    if (result.exit_code == protocol::host_is_at_fault)
        throw HostError{sys::replace_all(printable(result.err), "\\x0a", "\n")};
    if (!result.ok() && result.exit_code != protocol::is_no_archive)
        throw PolicyError{result.exit_code == 1 ? printable(result.err) : "reading it " + result.summary()};
    return result;
}

void read_image_parts(const Policy& policy, const std::filesystem::path& source,
                      std::vector<std::string> arguments,
                      const std::function<void(const protocol::ImagePart&)>& take) try {
    using Length = std::uint32_t;
    std::string pending;
    UnpackCell{policy,
               {.source = source},
               std::move(arguments),
               [&](std::string_view bytes) {
                   std::string_view rest = pending.append(bytes);
                   while (rest.size() >= sizeof(Length)) {
                       const auto length = protocol::Reader{rest}.read<Length>();
                       if (length > largest_image_message.bytes)
                           refuse_image_output("a message that is too large");
                       if (rest.size() < sizeof length + length) break;
                       take(protocol::decode<protocol::ImagePart>(rest.substr(sizeof length, length)));
                       rest.remove_prefix(sizeof length + length);
                   }
                   pending.erase(0, pending.size() - rest.size());
               }}
        .finish();
} catch (const protocol::ProtocolError& error) {
    refuse_image_output(error.what());
}

void refuse_image_output(std::string_view what) {
    throw PolicyError{sys::format("reading it gave {}", what)};
}

}  // namespace agentbox::images
