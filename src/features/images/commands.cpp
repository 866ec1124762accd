// The public functions that list, add and remove images.

#include <agentbox/images.hpp>

#include "base/protocol/image_messages.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/run_program.hpp"
#include "base/sys/text.hpp"
#include "features/images/configuration.hpp"
#include "features/images/sources.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/image_name.hpp"

namespace agentbox {
namespace {

/// skopeo takes a tag or a digest, but not both.
std::string without_tag_if_pinned(std::string reference) {
    const auto at = reference.find('@');
    const auto colon = reference.find(':', reference.rfind('/', at) + 1);
    return at != std::string::npos && colon < at ? reference.erase(colon, at - colon) : reference;
}

/// As in Docker, a registry on this machine need not have TLS.
bool is_on_this_machine(const std::string& reference) {
    const auto host = reference.substr(0, reference.find_first_of(":/"));
    return reference.find('/') != std::string::npos && (host == "localhost" || host == "127.0.0.1");
}

void copy_from_registry(const std::string& reference, const std::filesystem::path& layout,
                        const ProgressCallback& on_progress) {
    std::vector<std::string> command{"skopeo", "copy", "--retry-times=2", "--remove-signatures"};
    if (is_on_this_machine(reference)) command.emplace_back("--src-tls-verify=false");
    command.insert(command.end(), {"docker://" + without_tag_if_pinned(reference), "oci:" + layout.native()});
    const auto copied = sys::run_program(command, [&](std::string_view line) {
        if (on_progress && line.find("level=fatal") == std::string_view::npos)
            on_progress(sys::escape_controls(line));
    });
    if (!copied.was_found)
        throw HostError{"pulling an image needs skopeo.\n  Run: sudo apt-get install skopeo"};
    if (copied.succeeded) return;
    const auto lines = sys::split(copied.printed, "\n");
    const auto last = lines.empty() ? "skopeo failed" : lines.back();
    const auto message = last.find("msg=");
    throw HostError{
        sys::format("cannot pull {}: {}", sys::quoted(reference),
                    sys::escape_controls(last.substr(message == std::string_view::npos ? 0 : message + 4)))};
}

}  // namespace

std::string import_image(const std::filesystem::path& source, const std::string& name, const Policy& policy) {
    policy::checked_image_name(name);
    const auto real = policy::check_read_path({source, protocol::image_source_place});
    return sys::as_host_error([&] {
        const images::StoreLock lock;
        const auto image = sys::at_place(sys::quoted(source.native()), [&] {
            return images::add_from_path(lock, policy, real, images::Unreadable::refuse);
        });
        images::name_image(lock, image, name);
        return "sha256:" + image.digest;
    });
}

std::string pull_image(const std::string& reference, const std::string& name, const Policy& policy,
                       const ProgressCallback& on_progress) {
    constexpr std::string_view transport = "docker://";
    const auto plain = reference.substr(reference.starts_with(transport) ? transport.size() : 0);
    policy::checked_image_name(plain);
    const auto stored_as = policy::checked_image_name(name.empty() ? plain : name);
    return sys::as_host_error([&] {
        const images::WorkFolder work{policy};
        copy_from_registry(plain, work.path() / "layout", on_progress);
        const images::StoreLock lock;
        const auto image = sys::at_place(sys::quoted(plain), [&] {
            return images::add_from_path(lock, policy, work.path() / "layout", images::Unreadable::refuse);
        });
        images::name_image(lock, image, stored_as);
        return "sha256:" + image.digest;
    });
}

std::optional<ImageInfo> find_image(const std::string& name) {
    auto image = sys::as_host_error([&] { return images::open_image_named(name); });
    if (!image) return std::nullopt;
    ImageInfo info{policy::checked_image_name(name), "sha256:" + image->digest};
    for (const auto& layer : images::settings_in(image->configuration).layers) {
        info.size += images::size_of_layer(layer).value_or(0);
        ++info.layers;
    }
    info.configuration = std::move(image->configuration);
    return info;
}

std::vector<ImageInfo> list_images() {
    std::vector<ImageInfo> list;
    for (const auto& name : sys::as_host_error(images::image_names)) {
        if (auto image = find_image(name)) list.push_back(std::move(*image));
    }
    return list;
}

void remove_image(const std::string& name) {
    const auto link =
        policy::image_names_folder() / policy::link_for_image_name(policy::checked_image_name(name));
    const auto digest = sys::try_read_link(AT_FDCWD, link);
    if (!digest)
        throw PolicyError{
            sys::format("no image has the name {}; see agentbox image list", sys::quoted(name))};
    sys::as_host_error([&] {
        std::filesystem::remove(link);
        images::remove_unused(digest);
    });
}

std::uint64_t prune_images() {
    return sys::as_host_error([] { return images::remove_unused(std::nullopt); });
}

}  // namespace agentbox
