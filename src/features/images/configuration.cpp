#include "features/images/configuration.hpp"

#include <filesystem>

#include <agentbox/error.hpp>

#include <nlohmann/json.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"

namespace agentbox::images {
namespace {

using Json = nlohmann::json;

constexpr std::size_t most_layers = 480;  // Overlayfs takes 500.
constexpr int deepest_configuration = 32;

Json parse_configuration(std::string_view text) {
    return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
        if (depth > deepest_configuration) throw PolicyError{"its configuration is nested too deeply"};
        return true;
    });
}

/// Docker writes null for what is not set.
Json setting_in(const Json& configuration, const char* name) {
    const auto settings = configuration.value("config", Json{});
    return settings.is_null() ? Json{} : settings.value(name, Json{});
}

std::string text_setting_in(const Json& configuration, const char* name) {
    const auto value = setting_in(configuration, name);
    return value.is_null() ? "" : value.get<std::string>();
}

}  // namespace

bool is_digest(std::string_view text) {
    return text.size() == 64 && sys::from_hex(text);
}

std::string_view host_architecture() {
#ifdef __x86_64__
    return "amd64";
#else
    return "arm64";
#endif
}

Settings settings_in(std::string_view configuration) try {
    const Json whole = parse_configuration(configuration);
    Settings settings{{}, {}, text_setting_in(whole, "User"), text_setting_in(whole, "WorkingDir")};
    for (const auto& layer : whole.at("rootfs").at("diff_ids")) {
        const auto& digest =
            settings.layers.emplace_back(sys::replace_all(layer.get<std::string>(), "sha256:", ""));
        if (!is_digest(digest))
            throw PolicyError{sys::format("{} is no SHA-256 digest", sys::quoted(digest))};
    }
    if (settings.layers.size() > most_layers)
        throw PolicyError{sys::format("it has more than {} layers", most_layers)};
    for (const auto& each : setting_in(whole, "Env")) {
        const auto assignment = each.get<std::string>();
        if (const auto equals = assignment.find('='); equals != std::string::npos && equals > 0)
            settings.environment[assignment.substr(0, equals)] = assignment.substr(equals + 1);
    }
    if (auto& folder = settings.working_folder; !folder.empty())
        folder = "/" +
                 sys::joined(
                     sys::split((std::filesystem::path{"/"} / folder).lexically_normal().native(), "/"), "/");
    return settings;
} catch (const Json::exception& error) {
    throw PolicyError{sys::format("its configuration is malformed: {}", sys::escape_controls(error.what()))};
}

std::string empty_configuration() {
    return Json{{"architecture", host_architecture()},
                {"os", "linux"},
                {"config", Json::object()},
                {"rootfs", {{"type", "layers"}, {"diff_ids", Json::array()}}}}
        .dump();
}

std::string with_layer(std::string_view configuration, const std::string& layer, const std::string& made_by) {
    Json whole = parse_configuration(configuration);
    Json& layers = whole["rootfs"]["diff_ids"];
    // Tools match the history to the layers, so it must have them all or none.
    if (layers.empty() || whole.value("history", Json{}).is_array())
        whole["history"].push_back({{"created_by", sys::to_valid_utf8(made_by)}});
    layers.push_back("sha256:" + layer);
    return whole.dump();
}

std::string with_layers_renamed(std::string_view configuration, const std::vector<std::string>& layers) {
    Json whole = parse_configuration(configuration);
    Json& digests = whole["rootfs"]["diff_ids"] = Json::array();
    for (const auto& layer : layers) digests.push_back("sha256:" + layer);
    return whole.dump();
}

}  // namespace agentbox::images
