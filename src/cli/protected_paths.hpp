#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// The host's folder in "PATH" or "PATH:AT".
std::string folder_of_overlay(const std::string& spec);

/// A command's logs and inputs, which none of its outputs may replace. Each check throws PolicyError.
class ProtectedPaths {
public:
    ProtectedPaths(const CLI::App& command, const Policy& policy);

    /// Refuses an output that is a protected file, even through a link.
    void check(const char* flag, const std::filesystem::path& output) const;

    /// Also refuses a file in an input folder, unless it is an earlier diff.
    void check_diff(const std::filesystem::path& file) const;

    /// Checks the files that are about to be saved, whose names untrusted code chose. They may land in an
    /// input folder only if `folder` itself is inside that input.
    void check_saved(const std::filesystem::path& folder, const Files& files) const;

private:
    struct Entry {
        std::string what;
        std::filesystem::path path;
        bool has_parts = false;  ///< Also protects its rotated parts and SQLite's side files.
    };

    void add(std::string what, const std::filesystem::path& path, bool has_parts = false);

    std::vector<Entry> entries_;
};

}  // namespace agentbox::cli
