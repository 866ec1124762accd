// Proposes a policy from what a log's calls were allowed and used. What they tried and were refused is never
// proposed, or hostile code could write its own policy.

#include <algorithm>
#include <cmath>
#include <set>

#include <agentbox/audit.hpp>
#include <agentbox/changes.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/integrity.hpp"
#include "features/audit/show.hpp"
#include "model/egress/rule_set.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/language_table.hpp"
#include "tools/policy/dangers.hpp"

namespace agentbox::audit {
namespace {

using Names = std::set<std::string>;

constexpr std::size_t most_paths = 10;
constexpr std::size_t most_listed = 1000;
constexpr double headroom = 2;
constexpr double least_seconds = 5;
constexpr double memory_step = mebibytes(64).bytes;

double number_at(const Json& object, std::string_view key) {
    const Json& value = field(object, key);
    return value.is_number() ? std::clamp(value.get<double>(), 0.0, 1e14) : 0;
}

void add_bounded(Names& names, std::string name, std::size_t most = most_listed) {
    if (names.size() <= most) names.insert(std::move(name));
}

/// The requests to one destination. An empty path stands for one that cannot be written in a rule.
struct Traffic {
    NetworkRule rule;
    Names methods;
    Names paths;
    Names folders;

    void add_path(const std::string& target) {
        const auto path = target.substr(0, target.find('?'));
        const bool is_plain = path.starts_with('/') && path.find("..") == std::string::npos &&
                              sys::lowercase(path).find_first_not_of(
                                  "abcdefghijklmnopqrstuvwxyz0123456789/._-~@+") == std::string::npos;
        add_bounded(paths, is_plain ? path : "", most_paths);
        add_bounded(folders, is_plain ? path.substr(0, path.find('/', 1)) : "", most_paths);
    }

    [[nodiscard]] NetworkRule narrowest() const {
        NetworkRule made = rule;
        made.methods = {methods.begin(), methods.end()};
        for (const auto* choice : {&folders, &paths}) {
            if (choice->size() <= most_paths && !choice->contains(""))
                made.paths = {choice->begin(), choice->end()};
        }
        return made;
    }
};

class Learner {
public:
    explicit Learner(const Filter& filter) : filter_{checked(filter)} {}

    void add(const Json& record) {
        const auto type = text_at(record, "type");
        if (type == "start" && matches(record, filter_)) add_start(record);
        const auto call = open_.find(text_at(record, "call_id"));
        if (call == open_.end()) return;
        if (type == "request") add_request(record, call->second);
        if (type != "end") return;
        add_end(record, call->second);
        open_.erase(call);
    }

    Proposal propose(const Policy& current) {
        if (calls_ == 0) throw PolicyError{"the log has no call that ran, of those asked for, to learn from"};
        proposal_.policy = current;
        propose_paths();
        propose_network();
        propose_limits();
        for (const auto& attempt : refused_) note("not proposed, since it was refused: {}", attempt);
        note(
            "learned from {} call{}. The log does not show which files were read, or how many processes and "
            "how "
            "much disk were used",
            calls_, calls_ == 1 ? "" : "s");
        proposal_.policy.validate();
        const Change change{"policy.toml", Change::Version{current.to_toml()},
                            Change::Version{proposal_.policy.to_toml()}};
        if (proposal_.policy != current) proposal_.diff = Changes{.files = {change}}.diff();
        return std::move(proposal_);
    }

private:
    struct Call {
        Json rules;
        bool is_session = false;
    };

    template <class... Args>
    void note(fmt::format_string<Args...> text, Args&&... args) {
        proposal_.notes.push_back(sys::escape_controls(sys::format(text, std::forward<Args>(args)...)));
    }

    void add_start(const Json& start) {
        const Json& policy = field(start, "policy");
        open_[text_at(start, "call_id")] = {list_at(field(policy, "network"), "allow"),
                                            text_at(start, "action") == "session"};
        const auto language = text_at(start, "language");
        const auto* built_in = policy::find_built_in(language);
        has_compiled_ = has_compiled_ || (built_in != nullptr && !built_in->compile.empty()) ||
                        !list_at(field(field(policy, "languages"), language), "compile").empty();
        for (const auto* paths : {&list_at(field(policy, "filesystem"), "read"), &list_at(start, "read")}) {
            for (const auto& path : *paths) add_bounded(paths_, text_of(path));
        }
        for (const auto& secret : field(policy, "secrets").items()) {
            if (field(secret.value(), "file") == true) add_bounded(secrets_, secret.key());
        }
    }

    void add_request(const Json& request, const Call& call) {
        if (field(request, "allowed") != true) return;
        const auto protocol = text_at(request, "protocol");
        const auto host = egress::parse_host(text_at(request, "host"));
        if (!host || traffic_.size() > most_listed) return add_bounded(unnamed_, text_at(request, "host"));
        egress::HostPattern place{
            .host = *host,
            .given_port = static_cast<std::uint16_t>(std::min(number_at(request, "port"), 65535.0))};
        if (protocol == "http") place.protocol = egress::Protocol::http;
        if (protocol == "tcp") place.protocol = egress::Protocol::tcp;
        Traffic& traffic = traffic_[place.to_text()];
        traffic.rule.host = place.to_text();
        traffic.rule.internal = traffic.rule.internal || was_internal(call.rules, {*host, place.port()});
        if (protocol == "tls") traffic.rule.inspect = false;
        for (const auto& name : list_at(request, "secrets")) add_bounded(secrets_, text_of(name));
        if (!protocol.starts_with("http")) return;
        add_bounded(traffic.methods, text_at(request, "method"));
        traffic.add_path(text_at(request, "path"));
    }

    static bool was_internal(const Json& rules, const egress::Destination& to) {
        std::vector<NetworkRule> list;
        for (const auto& rule : rules)
            list.emplace_back(rule.is_object() ? text_at(rule, "host") : text_of(rule)).internal =
                field(rule, "internal") == true;
        const auto parsed = egress::RuleSet::parsed(list);
        return std::ranges::any_of(egress::RuleSet::closest(parsed, to),
                                   [](const auto* entry) { return entry->rule.internal; });
    }

    void add_end(const Json& end, const Call& call) {
        if (text_at(field(end, "enforced"), "limits").empty()) return;  // The call never ran.
        ++calls_;
        const Json& usage = field(end, "usage");
        if (!call.is_session) seconds_ = std::max(seconds_, number_at(usage, "wall_seconds"));
        memory_ = std::max(memory_, number_at(usage, "peak_memory_bytes"));
        for (const auto& violation : list_at(end, "violations")) {
            const auto kind = text_at(violation, "kind");
            if (kind == "limit") add_bounded(limits_hit_, text_at(violation, "target"));
            if (text_at(violation, "severity") != "low")
                add_bounded(refused_, kind + " " + text_at(violation, "target"), 2 * most_paths);
        }
    }

    void propose_paths() {
        Filesystem& filesystem = proposal_.policy.filesystem;
        filesystem.read.clear();
        for (const auto& spec : paths_) try {
                const ReadPath path{spec};
                policy::check_read_path(path);
                const auto dangers = policy::dangers_of(path.host, filesystem.hide);
                if (!dangers.empty()) throw PolicyError{dangers.front()};
                const auto same_place = std::ranges::find(filesystem.read, path.at, &ReadPath::at);
                if (same_place == filesystem.read.end()) {
                    filesystem.read.push_back(path);
                } else if (*same_place != path) {
                    throw PolicyError{"another path appears at that place"};
                }
            } catch (const PolicyError& error) {
                note("not proposed: read {}: {}", spec, error.what());
            }
    }

    void propose_network() {
        Policy& policy = proposal_.policy;
        policy.network.allow.clear();
        for (const auto& [place, traffic] : traffic_) try {
                auto rules = policy.network.allow;
                rules.push_back(traffic.narrowest());
                egress::check_rules(rules);
                policy.network.allow = std::move(rules);
            } catch (const PolicyError& error) {
                note("not proposed: allow {}: {}", place, error.what());
            }
        for (const auto& host : unnamed_) note("not proposed: allow {}", host);
        std::erase_if(policy.secrets, [&](const auto& entry) { return !secrets_.contains(entry.first); });
        for (const auto& name : secrets_) {
            if (!policy.secrets.contains(name))
                note("not proposed: secrets.{}: it was used; say where it comes from", name);
        }
    }

    /// Proposes twice the peak use. A limit that was reached is kept, since the real need is unknown.
    void propose_limits() {
        if (has_compiled_) return note("the limits are left as they are: the log lacks what a compiler used");
        Limits& limits = proposal_.policy.limits;
        const auto fit = [&]<class Value>(const char* key, std::optional<Value>& limit, Value used,
                                          Value roomy) {
            if (limits_hit_.contains(key)) return note("{} was reached, and is left as it is", key);
            if (!limit || *limit < used || roomy < *limit) limit = roomy;
        };
        const auto whole_seconds = [](double seconds) {
            return Duration{std::chrono::seconds{std::llround(std::ceil(std::min(seconds, 3e7)))}};
        };
        fit("limits.timeout", limits.timeout, whole_seconds(seconds_),
            whole_seconds(std::max(headroom * seconds_, least_seconds)));
        const auto steps = std::max(std::ceil(headroom * memory_ / memory_step), 1.0);
        fit("limits.memory", limits.memory, ByteSize{static_cast<std::uint64_t>(memory_)},
            ByteSize{static_cast<std::uint64_t>(steps * memory_step)});
    }

    Filter filter_;
    std::map<std::string, Call> open_;
    std::uint64_t calls_ = 0;
    Names paths_;
    std::map<std::string, Traffic> traffic_;
    Names unnamed_;
    Names secrets_;
    Names refused_;
    Names limits_hit_;
    bool has_compiled_ = false;
    double seconds_ = 0;
    double memory_ = 0;
    Proposal proposal_;
};

}  // namespace

Proposal learn(const std::filesystem::path& log, const Policy& current, const Filter& filter) {
    current.validate();
    Learner learner{filter};
    ChainChecker checker{{}};
    read_log(log, [&](const Line& line) {
        if (line.record.is_null()) return;
        if (!checker.check(line))
            throw PolicyError{
                sys::format("cannot learn from {}: it was edited; see audit verify", line.place)};
        learner.add(line.record);
    });
    return learner.propose(current);
}

std::string Proposal::to_json() const {
    return dump({{"policy", Json::parse(policy.to_json())}, {"diff", diff}, {"notes", notes}});
}

}  // namespace agentbox::audit
