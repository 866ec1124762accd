// The presets, and checking a whole policy or manifest.

#include <agentbox/grants.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/keys.hpp"
#include "model/policy/network.hpp"

namespace agentbox {
namespace {

template <class Table>
void check_keys(const Table& table, const std::string& prefix);

template <class Value>
void check_key(const std::string& place, const Value& value, void (*check)(const Value&)) {
    if constexpr (schema::Described<Value>) check_keys(value, place + ".");
    if (check != nullptr) sys::at_place(place, [&] { check(value); });
}

template <class Row>
void check_key(const std::string& place, const std::map<std::string, Row>& rows,
               void (*check)(const std::string&, const Row&)) {
    for (const auto& row : rows) {
        // The check of a plain value quotes its name itself.
        const auto row_place = schema::Described<Row> ? place + "." + sys::escape_controls(row.first) : place;
        if (check != nullptr) sys::at_place(row_place, [&] { check(row.first, row.second); });
        if constexpr (schema::Described<Row>) check_keys(row.second, row_place + ".");
    }
}

template <class Table>
void check_keys(const Table& table, const std::string& prefix) {
    schema::for_each_field<Table>(
        [&](const auto& key) { check_key(prefix + key.name, table.*key.member, key.check); });
}

}  // namespace

Policy::Policy(Preset preset) : preset_{preset} {
    if (preset == Preset::strict) {
        warm = false;
        limits.processes = 10;
        limits.open_files = 100;
        limits.require_cgroups = true;
        filesystem.proc = false;
        filesystem.execute = Execute::runtime;
        observe = {.reads = true, .stop_on = Severity::critical};
        scan.mode = Scan::Mode::block;
    } else if (preset == Preset::large) {
        limits.timeout = std::chrono::minutes{10};
        limits.memory = gibibytes(4);
        limits.disk = gibibytes(2);
        limits.processes = 512;
        limits.open_files = 4096;
    } else if (preset == Preset::task) {
        user = "root";
        image_user = debuggers = filesystem.writable_root = true;
        filesystem.storage = Storage::disk;
        filesystem.image_size = gibibytes(32);
        limits.timeout = std::chrono::minutes{30};
        limits.session_idle.reset();  // A writable root is lost once its session has ended.
        limits.memory = gibibytes(4);
        limits.disk = gibibytes(10);
        limits.processes = 1024;
        limits.open_files = 4096;
    }
}

void Policy::validate() const {
    check_keys(*this, "");

    // The remaining checks each involve several keys.
    if (!observe.enabled && (observe.reads || observe.stop_on))
        throw PolicyError{R"(observe.enabled: false needs reads = false and stop_on = "never")"};
    sys::at_place("network.upstream_proxy", [&] { policy::check_upstream_proxy(network); });
    if (constexpr std::size_t most = 64; secrets.size() > most)
        throw PolicyError{sys::format("secrets: more than {}", most)};
    for (const auto& [name, secret] : secrets) {
        if (environment.contains(name))
            throw PolicyError{sys::format("secrets.{}: [environment] sets that name too; keep one", name)};
    }
    if (risk.isolation.size() != Risk{}.isolation.size())
        throw PolicyError{"risk.isolation: give a level for each factor"};
    if (provisional.store && !observe.enabled)
        throw PolicyError{
            "provisional.store: an agent's standing rests on its violations, so it needs observe.enabled"};
    if (!tenants.empty() && !filesystem.write.empty())
        throw PolicyError{
            "filesystem.write: all tenants would share it; give each call a folder of its own, with write"};
    if (!remote.url.empty()) sys::at_place("remote.url", [&] { policy::check_server(remote); });
}

void Manifest::validate() const {
    if (name.empty() || name.size() > bounds::label.bytes || !sys::is_utf8(name))
        throw PolicyError{
            sys::format("name: a tool needs one, of up to {} bytes of UTF-8", bounds::label.bytes)};
    check_keys(*this, "");
    if (limits.cgroup || limits.move_to_leaf)
        throw PolicyError{
            "limits: cgroup and move_to_leaf are for the operator's policy, and not for a tool"};
}

}  // namespace agentbox
