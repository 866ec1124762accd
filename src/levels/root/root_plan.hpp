#pragma once

#include <sys/stat.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"

namespace agentbox::levels {

/// Gathers what a cell's root holds. It looks at the host's files, and changes nothing.
class RootPlan {
public:
    void add_folder(const std::string& path);
    void add_file(const std::string& path, std::string content);
    void add_link(const std::string& path, std::string target);
    void add_bind(const std::string& path, std::string host_path);
    void add_device(const std::string& path);

    /// Whether a file is copied into the root, and not bound.
    static bool is_small_data(const struct stat& status);

    /// A folder or regular file, bound or copied.
    void add_from_host(const std::string& path, const std::string& host_path, const struct stat& status);

    /// Shows a host path at the same path in the cell, with each link on the way. A missing path is skipped.
    void expose(const std::string& path);

    /// Empties a file, if it exists and a folder around it is exposed.
    void hide(const std::string& path);

    /// In the order to apply them, without those that an exposed folder already has.
    [[nodiscard]] std::vector<protocol::RootEntry> entries() const;

    /// For a cell with no root of its own: the host's paths that are exposed, and those that are hidden.
    [[nodiscard]] protocol::ProcessPlan host_paths() const;

    /// Whether this is the first time that an installation's prefix is noted.
    bool note_prefix(const std::string& prefix) { return prefixes_.insert(prefix).second; }

private:
    [[nodiscard]] bool is_under_bind(const std::string& path) const;

    std::map<std::string, protocol::RootEntry> entries_;
    std::set<std::string> exposed_;
    std::set<std::string> prefixes_;
    std::set<std::string> real_folders_;  ///< So that each is examined once.
    std::vector<std::string> hidden_;
};

}  // namespace agentbox::levels
