#include "model/policy/image_name.hpp"

#include <algorithm>
#include <cctype>

#include "base/sys/cache.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::policy {
namespace {

constexpr std::size_t longest_image_name = 255;

bool is_part_of_image_name(std::string_view part) {
    const auto is_plain = [](unsigned char letter) { return letter < 128 && std::isalnum(letter) != 0; };
    return is_plain(part.front()) && std::ranges::all_of(part, [&](char letter) {
               return is_plain(letter) || std::string_view{"._-:@"}.find(letter) != std::string_view::npos;
           });
}

bool is_stored(const std::string& name) try {
    return sys::try_status(image_names_folder() / link_for_image_name(name)).has_value();
} catch (const HostError&) {
    return false;  // There is no usable cache, which matters only if the image is used.
}

}  // namespace

std::optional<std::string> short_image_name(std::string_view name) {
    const auto parts = sys::split(name, "/");
    if (name.empty() || name.size() > longest_image_name || sys::joined(parts, "/") != name ||
        !std::ranges::all_of(parts, is_part_of_image_name) || name.ends_with(':'))
        return std::nullopt;
    for (const std::string_view usual : {"docker.io/", "library/"}) {
        if (name.starts_with(usual)) name.remove_prefix(usual.size());
    }
    if (constexpr std::string_view usual = ":latest"; name.ends_with(usual)) name.remove_suffix(usual.size());
    return std::string{name};
}

std::string checked_image_name(std::string_view name) {
    if (auto checked = short_image_name(name)) return *checked;
    throw PolicyError{sys::format(
        R"({} is not a name for an image; give one like "my-task" or "team/app:1.2")", sys::quoted(name))};
}

std::filesystem::path image_names_folder() {
    return sys::cache_folder() / "image-names";
}

std::string link_for_image_name(const std::string& name) {
    return sys::replace_all(name, "/", "+");
}

std::string image_name_of_link(const std::string& link) {
    return sys::replace_all(link, "+", "/");
}

bool names_an_image(const std::filesystem::path& image, const std::filesystem::path& base) {
    const auto name = short_image_name(image.native());
    return name && (!sys::try_status(base / image) || is_stored(*name));
}

std::filesystem::path image_source(const std::filesystem::path& typed, const std::filesystem::path& base) {
    return names_an_image(typed, base) ? typed : host_path(typed, base);
}

}  // namespace agentbox::policy
