// The scan, manifests, the standing of agents, and what explains, checks and learns a policy.

#include "convert.hpp"

namespace agentbox {

void bind_platform(py::module_& module) {
    const py::call_guard<GilReleased> released;
    const auto define = [&](const char* name, auto function) { module.def(name, function, released); };
    using Text = const std::string&;
    using MaybeText = const std::optional<std::string>&;

    py::class_<Scanner>(module, "Scanner")
        .def(py::init([](Text policy, Text python) {
                 return Scanner{Policy::from_json(policy), {.python = python}};
             }),
             released)
        .def("scan", [](const Scanner& scanner, std::string source, std::string language, MaybeText policy) {
            const Job job{.source = std::move(source), .language = std::move(language)};
            return to_python(without_gil(
                [&] { return scanner.scan(job, policy ? Policy::from_json(*policy) : Policy{}); }));
        });

    define("load_manifest", [](Text file) { return Manifest::load(file).to_json(); });
    define("parse_manifest", [](Text toml) { return Manifest::from_toml(toml).to_json(); });
    define("complete_manifest", [](Text json) { return Manifest::from_json(json).to_json(); });
    define("explain_policy", [](Text policy, MaybeText tool, bool provisional, MaybeText tenant) {
        const auto found =
            explain(Policy::from_json(policy),
                    {tool ? std::optional{Manifest::from_json(*tool)} : std::nullopt, provisional, tenant});
        return std::pair{found.to_json(), found.to_text()};
    });
    define("check_policy", [](Text policy) { return check(Policy::from_json(policy)); });

    define("list_agents", [](Text store) {
        std::vector<
            std::tuple<std::string, std::string, std::string, std::string_view, std::uint64_t, std::uint64_t>>
            rows;
        for (const auto& [id, standing, clean_calls, refusals] : agents::list(store))
            rows.emplace_back(id.agent, id.agent_version, id.tenant, to_string(standing), clean_calls,
                              refusals);
        return rows;
    });
    define("agents_history", [](Text store) {
        std::vector<std::array<std::string, 7>> rows;
        for (const auto& [time, id, standing, by, reason] : agents::history(store))
            rows.push_back(
                {id.agent, id.agent_version, id.tenant, std::string{to_string(standing)}, time, by, reason});
        return rows;
    });
    define("set_standing", [](Text store, const std::array<std::string, 3>& id, Text standing, Text by,
                              Text reason, const AuditLogFields& log) {
        agents::set(store, {id[0], id[1], id[2]}, parse_standing(standing), by, reason, to_audit_log(log));
    });
}

}  // namespace agentbox
