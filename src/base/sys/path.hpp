#pragma once

#include <string>
#include <string_view>

// These work on normal paths: no ".", "..", doubled or final slash.
namespace agentbox::sys {

inline bool is_within(std::string_view path, std::string_view folder) {
    return folder == "/" ||
           (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

inline std::string parent_of(std::string_view path) {
    const auto slash = path.rfind('/');
    if (slash == std::string_view::npos) return ".";
    return std::string{path.substr(0, slash == 0 ? 1 : slash)};
}

inline std::string name_of(std::string_view path) {
    return std::string{path.substr(path.rfind('/') + 1)};
}

inline std::string join(std::string_view folder, std::string_view name) {
    std::string path{folder};
    if (!path.empty() && path.back() != '/') path += '/';
    return path.append(name);
}

}  // namespace agentbox::sys
