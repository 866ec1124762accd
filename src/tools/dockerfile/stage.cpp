#include "tools/dockerfile/stage.hpp"

#include <algorithm>

#include "base/crypto/crypto.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "features/images/configuration.hpp"
#include "features/images/images.hpp"
#include "features/images/internal_options.hpp"
#include "features/images/snapshot.hpp"

namespace agentbox::dockerfile {
namespace {

constexpr const char* no_layer = "none";

Sandbox sandbox_for_step(const BuildContext& build, const images::StoredImage& image,
                         StepCell::Grants grants) {
    Policy policy = build.policy;
    policy.filesystem.image = "sha256:" + image.digest;
    Options options = build.options.sandbox;
    if (grants == StepCell::Grants::none) {
        policy.network.allow.clear();
        policy.filesystem.read.clear();
        policy.filesystem.write.clear();
        policy.secrets.clear();
        options.secrets.clear();
    }
    options.single_call = true;
    options.internal =
        std::make_shared<detail::InternalOptions>(detail::InternalOptions{.is_for_a_build = true});
    return Sandbox{policy, std::move(options)};
}

}  // namespace

StepCell::StepCell(const BuildContext& build, const images::StoredImage& image, Grants grants)
    : box_{sandbox_for_step(build, image, grants)}, session_{box_.session({.task = "build"})} {}

images::StoredImage Stage::stored() const {
    return images::add_image(build_->lock, configuration_);
}

levels::Runtimes Stage::files() const {
    return images::runtimes_of({"", configuration_, nullptr});
}

void Stage::add_layer(const Step& step, const std::function<void(StepCell&)>& action) {
    const auto key = crypto::sha256(crypto::sha256(configuration_) + step.key);
    auto layer =
        build_->options.use_cache ? images::look_up(images::Table::build_step_to_layer, key) : std::nullopt;
    if (layer && (layer == no_layer || images::size_of_layer(*layer))) {
        build_->tell("  cached");
    } else {
        layer = make_layer(step, action).value_or(no_layer);
        images::remember(images::Table::build_step_to_layer, key, *layer);
    }
    if (layer != no_layer) configuration_ = images::with_layer(configuration_, *layer, step.summary);
}

std::optional<std::string> Stage::make_layer(const Step& step,
                                             const std::function<void(StepCell&)>& action) const {
    StepCell cell{*build_, stored(), step.grants};
    action(cell);
    return images::store_changes(
        build_->lock, build_->policy, configuration_, [&](const trees::Output& output) {
            trees::Encoder encoder{output};
            EditingSink kept{encoder, [&](trees::Entry& entry) {
                                 return std::ranges::none_of(step.left_out, [&](const auto& folder) {
                                     return sys::is_within("/" + entry.path, folder);
                                 });
                             }};
            trees::Decoder decoder{kept};
            const trees::Output filter = [&decoder](std::string_view bytes) { decoder.accept(bytes); };
            cell.impl().read_tree({protocol::Action::pack_changes, kibibytes(4)},
                                  {"/", protocol::after_killing_all},
                                  step.left_out.empty() ? output : filter);
            if (decoder.has_ended()) encoder.finish();
        });
}

void EditingSink::add(const trees::Entry& given) {
    trees::Entry entry = given;
    is_dropped_ = !edit_(entry);
    if (!is_dropped_) next_.add(entry);
}

void EditingSink::begin_extent(trees::Extent extent) {
    if (!is_dropped_) next_.begin_extent(extent);
}

void EditingSink::add_bytes(std::string_view bytes) {
    if (!is_dropped_) next_.add_bytes(bytes);
}

}  // namespace agentbox::dockerfile
