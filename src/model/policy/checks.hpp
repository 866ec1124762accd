#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/policy.hpp>

// The checks that keys.hpp refers to. Each throws a PolicyError that says what is wrong with a value. The
// caller adds the value's key and line.
namespace agentbox::policy {

using Words = std::vector<std::string>;

// The usual range for a limit of each type.
void check_limit(const std::optional<Duration>& time);
void check_limit(const std::optional<ByteSize>& size);
void check_limit(const std::optional<double>& cpus);
void check_limit(const std::optional<std::uint64_t>& count);

// The limits that have a higher minimum.
void check_memory(const std::optional<ByteSize>& size);
void check_disk(const std::optional<ByteSize>& size);
void check_image_size(const ByteSize& size);
void check_open_files(const std::optional<std::uint64_t>& count);

void check_exists(const std::optional<std::filesystem::path>& path);
void check_image(const std::optional<std::filesystem::path>& path);
/// Returns the host's path with its links resolved.
std::filesystem::path check_read_path(const ReadPath& path);
void check_read_paths(const std::vector<ReadPath>& paths);
void check_read_path_count(const std::vector<ReadPath>& paths);
void check_write_paths(const std::vector<ReadPath>& paths);
void check_user(const std::string& user);
void check_patterns(const Words& patterns);
/// Returns the normal form of a name under /workspace.
std::string check_file_name(std::string_view name);

void check_levels(const std::vector<Isolation>& levels);
void check_variable(const std::string& name, const std::string& value);
void check_language(const std::string& name, const Language& language);
void check_programs(const Words& programs);
/// A manifest may also ask for "*".
void check_wanted_programs(const Words& programs);
void check_packages(const Words& packages);
void check_not_off(const Scan::Mode& mode);
void check_tier(const std::optional<std::uint64_t>& tier);
void check_abilities(const Words& may);
void check_risk_factors(const Words& factors);
void check_risk_level(const std::string& factor, const Isolation& level);
void check_tenant(const std::string& name, const Quota& quota);
void check_detectors(const Words& kinds);

// In network.cpp.
void check_network_rules(const std::vector<NetworkRule>& rules);
/// A manifest may name more ports than a cell can have, since it gets only those of the ceiling.
void check_wanted_rules(const std::vector<NetworkRule>& rules);
void check_secret(const std::string& name, const Secret& secret);
void check_upstream_proxy(const Network& network);

/// A warning that names the fix, if files in memory would use it up before they reached limits.disk.
std::optional<std::string> disk_too_large_for_memory(const Policy& policy);

/// Compares names as package registries do.
bool has_package(const Words& packages, std::string_view name);

inline std::optional<std::uint64_t> bytes_of(const std::optional<ByteSize>& size) {
    return size ? std::optional{size->bytes} : std::nullopt;
}

/// Absolute and normal. "~" is the home folder, and a relative path starts at `base`, or at the current
/// folder if that is empty.
std::filesystem::path host_path(const std::filesystem::path& typed, const std::filesystem::path& base);

ReadPath parse_read_path(std::string_view spec, const std::filesystem::path& base);

/// A job's overlay. Its place is /workspace, unless it is given as "PATH:AT".
ReadPath parse_overlay(const std::filesystem::path& spec);

}  // namespace agentbox::policy
