#include "cell/walls/private_folder.hpp"

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::cell {

std::vector<std::string> PrivateFolder::places() const {
    std::vector<std::string> places;
    places.reserve(layout::scratch.size());
    for (const char* place : layout::scratch) places.push_back(path_ + place);
    return places;
}

void PrivateFolder::create() const {
    for (const auto& place : places()) sys::make_folders(place);
}

void PrivateFolder::remove() const {
    if (!path_.empty()) sys::try_remove_tree(path_);
}

std::string PrivateFolder::relocated(const std::string& path) const {
    const auto first = path.substr(0, path.find(':'));  // It may begin a search path.
    return sys::is_within(first, layout::workspace) || sys::is_within(first, layout::build) ? path_ + path
                                                                                            : path;
}

void PrivateFolder::relocate(std::vector<std::string>& environment) const {
    for (const auto& [name, place] : layout::place_variables) {
        std::ranges::replace(environment, sys::format("{}={}", name, place),
                             sys::format("{}={}{}", name, path_, place));
    }
}

void PrivateFolder::relocate(protocol::Start& start, const std::vector<std::string>& inputs) const {
    if (path_.empty()) return;
    relocate(start.environment);
    for (auto& variable : start.environment) {
        for (const char* before : {"=", ":"})
            variable = sys::replace_all(variable, sys::format("{}{}", before, layout::session_venv),
                                        sys::format("{}{}{}", before, path_, layout::session_venv));
    }
    if (!start.argv.empty() && sys::is_within(start.argv.front(), layout::session_venv))
        start.argv.front().insert(0, path_);
    start.collect = path_ + start.collect;
    for (auto& path : start.transient) path.insert(0, path_);
    const auto has_cwd = [&](const auto& input) {
        return sys::is_within(start.cwd, input) && start.cwd != layout::workspace;
    };
    if (std::ranges::none_of(inputs, has_cwd)) start.cwd = relocated(start.cwd);
    if (!start.argv_has_places) return;
    for (auto& argument : start.argv) argument = relocated(argument);
}

}  // namespace agentbox::cell
