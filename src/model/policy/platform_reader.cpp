#include "model/policy/checks.hpp"
#include "model/policy/entry.hpp"
#include "model/policy/platform.hpp"
#include "model/policy/read_path.hpp"

namespace agentbox::policy {
namespace {

void read_levels(const Entry& table, std::map<std::string, Isolation>& levels) {
    Readers readers;
    for (auto& row : levels)
        readers.emplace_back(row.first, [&row](const Entry& entry) { row.second = level_of(entry); });
    read_table(table, readers);
}

}  // namespace

Isolation level_of(const Entry& entry) {
    return choice_of(entry, {Isolation::container, Isolation::process, Isolation::gvisor, Isolation::microvm,
                             Isolation::wasm, Isolation::remote});
}

void read_scan(const Entry& table, Scan& scan) {
    using enum Scan::Mode;
    read_table(
        table,
        {{"mode", [&](const Entry& entry) { scan.mode = choice_of(entry, {off, flag, block}); }},
         {"subprocess", [&](const Entry& entry) { scan.subprocess = choice_of(entry, {flag, block}); }}});
}

void read_risk(const Entry& table, Risk& risk) {
    read_table(table, {checked("tier", risk.tier, check_tier),
                       checked("may", risk.may, check_abilities),
                       into("scan", risk.scan),
                       {"isolation", [&](const Entry& entry) { read_levels(entry, risk.isolation); }}});
}

void read_provisional(const Entry& table, Provisional& provisional) {
    Readers readers{into("store", provisional.store), into("network", provisional.network)};
    for_each_provisional_limit(provisional, adding_limits_to(readers));
    read_table(table, readers);
}

void read_tenants(const Entry& table, std::map<std::string, Quota>& tenants) {
    for_each_entry(table, [&](const std::string& name, const Entry& row) {
        Readers readers;
        for_each_quota(tenants[name], adding_limits_to(readers));
        read_table(row, readers);
    });
}

Manifest read_manifest(const toml::table& document) {
    Manifest manifest;
    const auto add_path = [&](const Entry& item) {
        const auto spec = text_of(item);
        item.located([&] { manifest.read.push_back(parse_read_path(spec, item.folder())); });
    };
    read_table({document, ""},
               {{"version", read_version},
                into("name", manifest.name),
                {"read", [&](const Entry& entry) { for_each_item(entry, add_path); }},
                {"allow", [&](const Entry& entry) { read_rules(entry, manifest.allow); }},
                into("secrets", manifest.secrets),
                into("programs", manifest.programs),
                checked("packages", manifest.packages, check_packages),
                checked("tier", manifest.tier, check_tier),
                checked("may", manifest.may, check_abilities),
                {"limits", [&](const Entry& entry) { read_limits(entry, manifest.limits); }}});
    manifest.validate();
    return manifest;
}

}  // namespace agentbox::policy
