#include <unistd.h>

#include <agentbox/preparation.hpp>
#include <agentbox/sandbox.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"
#include "features/audit/record.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox {
namespace {

namespace fs = std::filesystem;
using audit::Json;

Json list_parts(const std::string& runtime, const std::vector<std::string>& packages,
                const std::filesystem::path& python) {
    const auto* language = policy::find_built_in(runtime);
    if (language == nullptr || (language->name != "python" && language->name != "javascript"))
        throw PolicyError{
            sys::format(R"(runtime: {} is not "python" or "javascript")", sys::quoted(runtime))};
    Policy policy{Preset::large};
    policy.limits.output = mebibytes(256);
    policy.observe.enabled = false;
    Sandbox box{policy, {.python = python, .on_warning = [](std::string_view) {}, .single_call = true}};
    Json arguments = packages;
    arguments.insert(arguments.begin(), language->name);
    const auto script = sys::read_file(launcher::helper_folder() / "minimal_root.py");
    const Result result =
        box.run({.source = "import json, minimal_root\nminimal_root.main(*json.loads(input()))",
                 .input = arguments.dump(-1, ' ', true, Json::error_handler_t::replace),
                 .files = {{"minimal_root.py", script}}});
    if (!result.ok()) throw PolicyError{"cannot build the image: " + printable(sys::trim(result.err))};
    auto parts = Json::parse(result.out, nullptr, false);
    if (parts.is_discarded())
        throw HostError{
            "cannot build the image: Python printed something as it started; look in its .pth files"};
    return parts;
}

/// Links come last, so that nothing is written through one.
void copy_parts(const Json& parts, const fs::path& root) {
    const auto place_for = [&](const std::string& path) {
        auto place = root / fs::path{path}.lexically_normal().relative_path();
        sys::make_folders_beneath(sys::open_path(root, O_PATH).get(),
                                  place.lexically_relative(root).parent_path() / ".");
        return place;
    };
    for (const auto& file : parts.at("files").items()) {
        const auto place = place_for(file.key());
        const auto source = file.value().get<std::string>();
        fs::copy_file(source, place);
        fs::last_write_time(place, fs::last_write_time(source));
    }
    for (const auto& link : parts.at("links").items())
        fs::create_symlink(link.value().get<std::string>(), place_for(link.key()));
}

}  // namespace

void build_image(const fs::path& folder, const std::string& runtime, const std::vector<std::string>& packages,
                 const std::filesystem::path& python) {
    const auto parts = list_parts(runtime, packages, python);
    if (::mkdir(folder.c_str(), 0755) != 0)
        throw PolicyError{sys::format("cannot make {}: {}. Name a new folder", sys::quoted(folder.native()),
                                      sys::error_text(errno))};
    try {
        sys::as_host_error([&] { copy_parts(parts, fs::canonical(folder)); });
    } catch (const Error&) {
        sys::try_remove_tree(folder);
        throw;
    }
}

}  // namespace agentbox
