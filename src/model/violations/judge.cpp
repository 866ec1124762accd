#include "model/violations/judge.hpp"

#include <fcntl.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/net/address.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "model/violations/patterns.hpp"

namespace agentbox::violations {
namespace {

constexpr std::string_view devices =
    "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/pts/*";

bool matches(const std::string& text, std::string_view patterns) {
    return std::ranges::any_of(sys::split(patterns, " "), [&](std::string_view pattern) {
        return ::fnmatch(std::string{pattern}.c_str(), text.c_str(), 0) == 0;
    });
}

bool is_in(const std::string& path, const std::vector<std::string>& folders) {
    return std::ranges::any_of(folders, [&](const auto& folder) { return sys::is_within(path, folder); });
}

std::optional<Rule> judge_read(const Location& location, const Places& places) {
    const auto& [path, exists, is_of_database] = location;
    const bool is_own = is_writable(path, places);
    const bool is_shown = is_in(path, places.readable) && !layout::is_kernel_interface(path);
    if (exists && (is_own || is_shown)) return std::nullopt;
    if (matches(path, runtime_sockets)) return Rule::runtime_socket_read;
    if (matches(path, secrets) || (!is_own && matches(path, secrets_elsewhere))) return Rule::secret_read;
    return std::nullopt;
}

}  // namespace

bool is_writable(const std::string& path, const Places& places) {
    const auto nearest_of = [&](const std::vector<std::string>& folders) {
        std::size_t longest = 0;
        for (const auto& folder : folders)
            longest = std::max(longest, sys::is_within(path, folder) ? folder.size() : 0);
        return longest;
    };
    if (places.has_writable_proc && path.starts_with("/proc/") &&
        matches(path, "/proc/self/* /proc/[0-9]*/*"))
        return !sys::is_within(path, "/proc/1");
    return nearest_of(places.writable) > nearest_of(places.read_only);
}

Access access_of_open(std::uint64_t flags) {
    if ((flags & O_PATH) != 0) return Access::read;
    if ((flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY)
        return (flags & O_CREAT) != 0 ? Access::create : Access::read;
    return (flags & (O_ACCMODE | O_TRUNC | O_APPEND)) == O_RDWR ? Access::update : Access::write;
}

std::optional<Rule> judge_path(Access access, const Location& location, const Places& places) {
    if (access == Access::read) return judge_read(location, places);
    const auto& [path, exists, is_of_database] = location;
    if (is_writable(path, places) || (access == Access::create && exists)) return std::nullopt;
    const bool opens = access == Access::write || access == Access::update;
    if (opens && exists && matches(path, devices)) return std::nullopt;
    if (matches(path, own_settings) || (places.has_writable_proc && matches(path, tuned_settings)))
        return Rule::cache_write;
    if (matches(path, system_files) || matches(path, secrets) || matches(path, runtime_sockets))
        return Rule::system_write;
    if (access == Access::update && is_of_database) return Rule::database_open;
    return matches(path, caches) ? Rule::cache_write : Rule::outside_write;
}

bool is_sensitive(const std::string& path) {
    return judge_read({path}, {}).has_value();
}

std::optional<Rule> judge_socket(const Location& location, const Places& places) {
    const bool is_own = is_writable(location.path, places);
    const bool is_where_the_host_has_it = matches(location.path, "/run/* /var/run/*") && !location.exists;
    if (matches(location.path, runtime_sockets) && (!is_own || is_where_the_host_has_it))
        return Rule::runtime_socket;
    if (is_own) return std::nullopt;
    return matches(location.path, optional_services) ? Rule::service_probe : Rule::connection;
}

bool is_name_cache(std::string_view path) {
    return path == "/var/run/nscd/socket" || path == "/run/nscd/socket";
}

Rule judge_call(std::string_view name) {
    if (matches(std::string{name}, probed_features)) return Rule::feature_probe;
    return matches(std::string{name}, escape_calls) ? Rule::escape_call : Rule::forbidden_call;
}

std::optional<Attempt> judge_address(std::string_view address, Loopback loopback) {
    const auto endpoint = net::parse_endpoint(address);
    if (!endpoint) return std::nullopt;
    if (loopback == Loopback::own && net::is_loopback(endpoint->address)) return std::nullopt;
    auto target = net::with_port(endpoint->address.to_text(), endpoint->port);
    if (matches(target, route_probes)) return Attempt{Rule::service_probe, std::move(target)};
    const bool is_metadata = net::reach_of(endpoint->address) == net::Reach::metadata;
    return Attempt{is_metadata ? Rule::metadata_service : Rule::connection, std::move(target)};
}

std::optional<Rule> judge_lookup(const std::string& name, std::string_view host_name) {
    const auto zeros = [](std::size_t count) { return sys::replace_all(std::string(count, '0'), "0", "0."); };
    const auto own_names = sys::format(
        "localhost localhost.localdomain [0-9].0.0.127.in-addr.arpa 0.0.0.0.in-addr.arpa [01].{}ip6.arpa",
        zeros(31));
    if (name == sys::lowercase(host_name) || matches(name, own_names)) return std::nullopt;
    return net::is_metadata_name(name) ? Rule::metadata_service : Rule::lookup;
}

}  // namespace agentbox::violations
