#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// The records and inputs of a command, which none of its outputs may replace. Each check throws PolicyError.
class ProtectedPaths {
public:
    ProtectedPaths(const CLI::App& command, const Policy& policy);

    /// Refuses a path that names one of them, under any of its names.
    void check(const char* flag, const std::filesystem::path& output) const;

    /// Also refuses a file in an input folder, unless it is an earlier diff.
    void check_diff(const std::filesystem::path& file) const;

    /// The code chose these names. They may be in an input folder only if the whole of `folder` is.
    void check_saved(const std::filesystem::path& folder, const Files& files) const;

private:
    struct Entry {
        std::string what;
        std::filesystem::path path;
        bool has_parts = false;  ///< Rotated ones, or SQLite's.
    };

    void add(std::string what, const std::filesystem::path& path, bool has_parts = false);

    std::vector<Entry> entries_;
};

}  // namespace agentbox::cli
