#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <agentbox/policy.hpp>

// Each throws a PolicyError that says what is wrong with a value. The caller adds where it stands.
namespace agentbox::policy {

/// Calls `visit(key, member)` for each key of [limits], in the order that they are written.
template <class SomeLimits, class Visitor>
void for_each_limit(SomeLimits& limits, const Visitor& visit) {
    visit("timeout", limits.timeout);
    visit("cpu_time", limits.cpu_time);
    visit("cpus", limits.cpus);
    visit("memory", limits.memory);
    visit("disk", limits.disk);
    visit("disk_io", limits.disk_io);
    visit("processes", limits.processes);
    visit("open_files", limits.open_files);
    visit("output", limits.output);
    visit("session_idle", limits.session_idle);
    visit("session_lifetime", limits.session_lifetime);
    visit("require_cgroups", limits.require_cgroups);
    visit("cgroup", limits.cgroup);
    visit("move_to_leaf", limits.move_to_leaf);
}

void check_limit(std::string_view key, const std::optional<Duration>& time);
void check_limit(std::string_view key, const std::optional<ByteSize>& size);
void check_limit(std::string_view key, const std::optional<double>& cpus);
void check_limit(std::string_view key, const std::optional<std::uint64_t>& count);
void check_limit(std::string_view key, const std::optional<std::filesystem::path>& folder);
inline void check_limit(std::string_view /*key*/, bool /*any*/) {}

inline std::optional<std::uint64_t> bytes_of(const std::optional<ByteSize>& size) {
    return size ? std::optional{size->bytes} : std::nullopt;
}

/// Returns the host's path with its links resolved.
std::filesystem::path check_read_path(const ReadPath& path);

void check_pattern(std::string_view pattern);
void check_variable(std::string_view name, std::string_view value);
void check_language(std::string_view name, const Language& language);

/// The normal form of a name under /workspace.
std::string check_file_name(std::string_view name);

}  // namespace agentbox::policy
