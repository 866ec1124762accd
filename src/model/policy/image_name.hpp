#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The names of stored images, and telling one from a path in filesystem.image.
namespace agentbox::policy {

/// Spells a name as the store does: "docker.io/library/debian:latest" is "debian". Returns nothing for text
/// that is not a name by Docker's rules.
std::optional<std::string> short_image_name(std::string_view name);

/// The same, but throws PolicyError.
std::string checked_image_name(std::string_view name);

/// The folder that has a link to an image's digest for each name.
std::filesystem::path image_names_folder();

/// Converts a short name to the name of its link, and back.
std::string link_for_image_name(const std::string& name);
std::string image_name_of_link(const std::string& link);

/// Whether a value of filesystem.image is a name. The store comes before a relative path, since the folder
/// that an image is built from often has its name.
bool names_an_image(const std::filesystem::path& image, const std::filesystem::path& base = {});

/// Leaves a name as it is, and makes a path absolute. `base` is as for host_path.
std::filesystem::path image_source(const std::filesystem::path& typed, const std::filesystem::path& base);

}  // namespace agentbox::policy
