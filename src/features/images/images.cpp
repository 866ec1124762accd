#include "features/images/images.hpp"

#include <sys/file.h>

#include <agentbox/preparation.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "features/images/configuration.hpp"
#include "features/images/sources.hpp"
#include "features/images/verified_source.hpp"
#include "model/policy/image_name.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::images {
namespace {

std::optional<levels::Runtimes> open_flat_image(const std::optional<std::string>& digest) {
    if (!digest || !is_digest(*digest)) return std::nullopt;
    const auto folder = flat_image_folder(*digest);
    auto in_use = std::make_shared<sys::Fd>(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    if (::flock(in_use->get(), LOCK_SH) != 0 || !sys::try_status(folder)) return std::nullopt;
    levels::Runtimes image{.image = levels::LayeredTree{{folder / "root"}},
                           .digest = "sha256:" + *digest,
                           .in_use = std::move(in_use)};
    const auto assignments = sys::try_read_file(folder / "environment").value_or("");
    for (const auto each : sys::split(assignments, {"\0", 1})) {
        if (const auto equals = each.find('='); equals != std::string_view::npos && equals > 0)
            image.environment[std::string{each.substr(0, equals)}] = each.substr(equals + 1);
    }
    return image;
}

levels::Runtimes runtimes_at(const Policy& policy, const std::filesystem::path& source) {
    const VerifiedSource verified{source};
    if (const auto image = open_image(verified.digest().value_or(""))) return runtimes_of(*image);
    if (!policy::has_users(policy)) {  // A flat image has no owners.
        auto flat = open_flat_image(verified.digest());
        if (!flat) flat = open_flat_image(verify_for_flat_image(policy, source));
        if (flat) verified.record(flat->digest.substr(flat->digest.find(':') + 1));
        if (flat) return std::move(*flat);
    }
    const auto image = add_from_path(StoreLock{}, policy, source, Unreadable::leave_out);
    verified.record(image.digest);
    return runtimes_of(image);
}

}  // namespace

levels::Runtimes runtimes_of(const StoredImage& image) {
    auto [layers, environment, user, working_folder] = settings_in(image.configuration);
    std::vector<std::string> folders;
    for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer)
        folders.push_back(layer_folder(*layer) / "root");
    if (folders.empty()) folders.push_back(empty_layer_folder());
    return {.image = levels::LayeredTree{std::move(folders)},
            .digest = "sha256:" + image.digest,
            .environment = std::move(environment),
            .user = std::move(user),
            .working_folder = std::move(working_folder),
            .in_use = image.in_use};
}

levels::Runtimes runtimes_for(const Policy& policy) {
    if (!policy.filesystem.image) return {};
    const auto& source = *policy.filesystem.image;
    auto runtimes = sys::at_place("filesystem.image", [&] {
        return policy::names_an_image(source) ? runtimes_of(require_image(source))
                                              : runtimes_at(policy, source);
    });
    runtimes.is_shown_as_built = policy::has_users(policy);
    return runtimes;
}

}  // namespace agentbox::images

std::string agentbox::unpack_image(const Policy& policy) {
    policy.validate();
    if (!policy.filesystem.image) throw PolicyError{"filesystem.image: the policy names none"};
    return sys::as_host_error([&] { return images::runtimes_for(policy).digest; });
}
