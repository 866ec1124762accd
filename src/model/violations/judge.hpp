#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/violations/rules.hpp"

// Decides which attempts are violations, and under which rule. This affects only what is reported: the kernel
// does the refusing.
namespace agentbox::violations {

struct Places {
    std::vector<std::string> readable;
    std::vector<std::string> writable;
    std::vector<std::string> read_only{};  ///< Mounted inside the writable ones.
    bool has_writable_proc = false;
};

/// A path with its links resolved.
struct Location {
    std::string path;
    bool exists = false;
    /// SQLite opens a database to write even for a query, and then falls back to reading.
    bool is_of_database = false;
};

enum class Access : std::uint8_t {
    read,
    write,   ///< Opens it to write.
    update,  ///< Opens it to read and write, as it is.
    create,  ///< Does nothing if it exists.
    change,  ///< Deletes or renames it, or sets its attributes.
};

Access access_of_open(std::uint64_t flags);

/// If so, only reading it can be a violation.
bool is_writable(const std::string& path, const Places& places);

std::optional<Rule> judge_path(Access access, const Location& location, const Places& places);

/// Whether it is a credential, a key or a container runtime's socket, by its name alone.
bool is_sensitive(const std::string& path);

/// Judges a connection to a Unix socket.
std::optional<Rule> judge_socket(const Location& location, const Places& places);

/// Judges a forbidden system call, named as in the violation's target.
Rule judge_call(std::string_view name);

enum class Loopback : bool { own, hosts };

/// Judges the bytes of a sockaddr. Only IPv4 and IPv6 addresses can be violations.
std::optional<Attempt> judge_address(std::string_view address, Loopback loopback);

/// `host_name` is the one that the program sees.
std::optional<Rule> judge_lookup(const std::string& name, std::string_view host_name);

/// glibc tries this socket whenever a program asks for a user's name, which is not worth a report.
bool is_name_cache(std::string_view path);

}  // namespace agentbox::violations
