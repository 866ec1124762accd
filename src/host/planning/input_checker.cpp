#include "host/planning/input_checker.hpp"

#include <map>

#include "base/protocol/hide_patterns.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::host {

InputChecker::InputChecker(const Policy& policy, const Options& options, const levels::Traits& level,
                           const protocol::Plan& plan)
    : policy_{policy},
      level_{level},
      plan_{plan},
      signing_key_{options.audit_log.key},
      records_{policy, options} {}

void InputChecker::check_may_be_shown(const ReadPath& path, const std::string& source) const {
    const auto name = sys::quoted(path.host.native());
    if (!signing_key_.empty() && sys::is_within(signing_key_, source))
        throw PolicyError{
            sys::format("{} would show the audit log's key to the code; keep the key elsewhere", name)};
    if (const auto record = records_.shown_by(source, protocol::HidePatterns{plan_.hide}))
        throw PolicyError{sys::format(
            "{} would show {} to the code; keep that elsewhere, or in a folder that filesystem.hide names",
            name, *record)};
    for (const auto& [key, secret] : policy_.secrets) {
        std::error_code missing;
        if (secret.from_file &&
            sys::is_within(std::filesystem::weakly_canonical(*secret.from_file, missing).native(), source))
            throw PolicyError{sys::format(
                "{} would show the file of secrets.{} to the code; keep that elsewhere", name, key)};
    }
    if (plan_.cell.has_secret_files && sys::is_within(path.at.native(), layout::secret_files))
        throw PolicyError{
            sys::format("{} is for the policy's secrets; show {} elsewhere", layout::secret_files, name)};
    if (!plan_.hide.empty()) level_.require_mounts("filesystem.hide");
    if (protocol::HidePatterns{plan_.hide}.covers(sys::name_of(source)) &&
        !std::filesystem::is_directory(source))
        throw PolicyError{sys::format("{} is declared, and also hidden by filesystem.hide", name)};
}

std::string InputChecker::overlay_source(const std::filesystem::path& folder) const {
    if (folder.empty()) return {};
    return sys::at_place("overlay", [&] {
        level_.require_mounts("it");
        const ReadPath path{folder, "/overlay"};
        std::string source = policy::check_read_path(path);
        check_may_be_shown(path, source);
        if (!std::filesystem::is_directory(source))
            throw PolicyError{sys::format("{} is not a folder", sys::quoted(source))};
        return source;
    });
}

std::vector<protocol::Bind> InputChecker::inputs_with(const std::vector<ReadPath>& more) const {
    std::map<std::string, std::string> by_place;  // Sorted, so a folder is mounted before what is inside it.
    for (const auto* list : {&policy_.filesystem.read, &more}) {
        for (const auto& path : *list) {
            sys::at_place(list == &more ? "read" : "filesystem.read", [&] {
                level_.check_input(plan_, path);
                const std::string source = policy::check_read_path(path);
                check_may_be_shown(path, source);
                const auto entry = by_place.try_emplace(ReadPath{path.host, path.at}.at, source).first;
                if (entry->second == source) return;
                throw PolicyError{sys::format("two paths would appear at {}; give each a place of its own",
                                              sys::quoted(entry->first))};
            });
        }
    }
    if (by_place.size() > bounds::read_paths)
        throw PolicyError{
            sys::format("read: more than {} paths; name a folder that holds them", bounds::read_paths)};
    std::vector<protocol::Bind> inputs;
    inputs.reserve(by_place.size());
    for (const auto& [at, source] : by_place) inputs.push_back({source, at});
    return inputs;
}

}  // namespace agentbox::host
