#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <agentbox/policy.hpp>

// An image's configuration, in OCI's JSON. Digests here are SHA-256 in hex, with no "sha256:".
namespace agentbox::images {

struct Settings {
    std::vector<std::string> layers;  ///< The bottom one first.
    Environment environment;
    std::string user;
    std::string working_folder;
};

/// Throws PolicyError.
Settings settings_in(std::string_view configuration);

/// An image for this host with no layer or setting.
std::string empty_configuration();

/// Returns the configuration with a layer on top. `made_by` goes in its history.
std::string with_layer(std::string_view configuration, const std::string& layer, const std::string& made_by);

/// Returns the configuration with other digests for its layers.
std::string with_layers_renamed(std::string_view configuration, const std::vector<std::string>& layers);

/// As OCI names this host's processor.
std::string_view host_architecture();

bool is_digest(std::string_view text);

}  // namespace agentbox::images
