#include "features/images/snapshot.hpp"

#include "base/sys/errors.hpp"
#include "features/images/configuration.hpp"
#include "features/images/new_layer.hpp"
#include "model/policy/image_name.hpp"

namespace agentbox::images {

std::optional<std::string> store_changes(const StoreLock& lock, const Policy& policy,
                                         const std::string& configuration, const TreeSource& changes) {
    auto room = policy.filesystem.image_size.bytes;
    for (const auto& layer : settings_in(configuration).layers)
        room -= std::min(room, size_of_layer(layer).value_or(0));
    NewLayer layer{lock, policy, NewLayer::Format::tree, room};
    changes([&layer](std::string_view bytes) { layer.write(bytes); });
    auto digest = layer.finish();
    return size_of_layer(digest) > 0U ? std::optional{std::move(digest)} : std::nullopt;
}

std::string store_snapshot(const Policy& policy, const std::string& base, const std::string& name,
                           const TreeSource& changes) {
    sys::at_place("snapshot", [&] { return policy::checked_image_name(name); });
    const StoreLock lock;
    auto configuration = require_image(base).configuration;
    if (const auto layer = store_changes(lock, policy, configuration, changes))
        configuration = with_layer(configuration, *layer, "snapshot");
    const auto image = sys::at_place("snapshot", [&] { return add_image(lock, configuration); });
    name_image(lock, image, name);
    return "sha256:" + image.digest;
}

}  // namespace agentbox::images
