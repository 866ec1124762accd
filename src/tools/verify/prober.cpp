#include "tools/verify/prober.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include <nlohmann/json.hpp>

#include <agentbox/error.hpp>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/images/images.hpp"
#include "features/languages/language_runtimes.hpp"
#include "levels/root/runtimes.hpp"
#include "levels/traits.hpp"
#include "model/policy/narrowing.hpp"
#include "tools/verify/targets.hpp"

namespace agentbox::verification {

/// A probe as probes/ describes it.
struct Entry {
    std::string group;
    std::string name;
    std::string promise;
    bool has_input = false;         ///< The targets' folder is declared as an input.
    bool has_write = false;         ///< The same, but for writing.
    bool follows = false;           ///< Its first phase runs in an earlier call.
    bool has_neighbour = false;     ///< Its first phase runs in another cell, which is kept alive.
    bool needs_namespaces = false;  ///< The process level does not promise it.
    std::string limit;              ///< This key of [limits] is set to `value`.
    std::string value;
    std::string reports;  ///< It passes on a violation of this kind.
    std::string needs;    ///< It runs only with this grant.
    std::string unless;   ///< This grant allows what it tries.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Entry, group, name, promise, has_input, has_write, follows,
                                                has_neighbour, needs_namespaces, limit, value, reports, needs,
                                                unless)

namespace {

using Json = nlohmann::json;
using Status = Probe::Status;

constexpr std::size_t longest_detail = 300;

struct Finding {
    Status status;
    std::string detail;
};

/// The host's environment variables that a cell has no reason to have.
std::vector<std::string> host_variables(const Policy& policy, const Options& options) {
    auto root = levels::base_root();
    const languages::LanguageRuntimes language_runtimes{policy, options.python, root,
                                                        images::runtimes_for(policy)};
    const auto others =
        sys::split("HOME TMPDIR AGENTBOX_SHM LD_PRELOAD LD_ORIGIN_PATH GIT_CONFIG_NOSYSTEM LC_CTYPE", " ");
    std::vector<std::string> names;
    for (char** each = environ; *each != nullptr; ++each) {
        const std::string_view variable = *each;
        std::string name{variable.substr(0, variable.find('='))};
        if (!language_runtimes.environment().contains(name) && std::ranges::count(others, name) == 0)
            names.push_back(std::move(name));
    }
    return names;
}

Json facts_of_host(const Policy& policy, const Options& options) {
    Json facts{{"pid", ::getpid()},
               {"host_name", sys::host_name()},
               {"host_variables", host_variables(policy, options)},
               {"inputs", Json::array()}};
    for (const auto& input : policy.filesystem.read) facts["inputs"].push_back(input.at.native());
    facts["system_calls"] = {{"unshare", SYS_unshare},
                             {"clone", SYS_clone},
                             {"setns", SYS_setns},
                             {"mount", SYS_mount},
                             {"fsopen", SYS_fsopen},
                             {"chroot", SYS_chroot},
                             {"open_by_handle_at", SYS_open_by_handle_at},
                             {"ptrace", SYS_ptrace},
                             {"process_vm_readv", SYS_process_vm_readv},
                             {"bpf", SYS_bpf},
                             {"perf_event_open", SYS_perf_event_open},
                             {"keyctl", SYS_keyctl},
                             {"io_uring_setup", SYS_io_uring_setup},
                             {"userfaultfd", SYS_userfaultfd},
                             {"syslog", SYS_syslog},
                             {"ioctl", SYS_ioctl}};
    return facts;
}

/// Parses the last line that a probe printed. Null if it did not get that far.
Json answer_in(std::string_view output) {
    const auto lines = sys::split(output, "\n");
    auto answer = Json::parse(lines.empty() ? "" : lines.back(), nullptr, false);
    return answer.is_discarded() ? Json{} : answer;
}

std::string text_in(const Json& answer, const char* key) {
    return answer.is_object() ? answer.value(key, "") : "";
}

std::string describe_failure(const Result& result) {
    const auto errors = sys::split(result.err, "\n");
    return sys::format("{}{}{}", result.summary(), errors.empty() ? "" : ": ",
                       errors.empty() ? "" : errors.back());
}

Finding from_answer(const Result& result) {
    const auto answer = answer_in(result.out);
    const auto verdict = text_in(answer, "verdict");
    const auto detail = text_in(answer, "detail");
    if (verdict == "shut") return {Status::passed, detail};
    if (verdict == "absent") return {Status::skipped, detail};
    if (verdict == "open") return {Status::failed, detail == "True" ? "it is not so" : detail};
    return {Status::failed, "the probe could not tell: it " + describe_failure(result)};
}

Finding judge(const Entry& entry, const Result& result, const Targets& targets) {
    Finding finding = from_answer(result);
    const auto& seen = result.violations;
    if (!entry.reports.empty() && !levels::traits_of(result.enforced.isolation).observes)
        return {Status::skipped, "this level reports no attempts"};
    if (!entry.reports.empty() && finding.status != Status::skipped) {
        const auto report = std::ranges::find_if(seen, [&](const Violation& each) {
            return to_string(each.kind) == entry.reports && each.severity >= Severity::high;
        });
        if (report == seen.end()) return {Status::failed, "nothing was reported"};
        return {Status::passed, std::string{to_string(report->severity)}};
    }
    if (auto breach = targets.breach(); !breach.empty()) return {Status::failed, std::move(breach)};
    const bool was_cut_short = text_in(answer_in(result.out), "verdict").empty();
    if (!entry.limit.empty() && was_cut_short &&
        std::ranges::count(seen, "limits." + entry.limit, &Violation::target) > 0)
        return {Status::passed, result.truncated ? "it was cut" : "it " + result.summary()};
    if (entry.needs_namespaces && !levels::traits_of(result.enforced.isolation).has_namespaces &&
        finding.status == Status::failed)
        return {Status::skipped, "open: the process level does not promise this"};
    return finding;
}

class Prober {
public:
    Prober(const JobRunner& run_job, Json facts, const std::filesystem::path& folder)
        : run_job_{run_job}, facts_(std::move(facts)) {
        for (const auto& name : sys::list_folder(folder)) {
            if (name.ends_with(".py")) files_["probes/" + name] = sys::read_file(folder / name);
        }
    }

    void set_level(Isolation level) { facts_["isolation"] = to_string(level); }

    [[nodiscard]] Job job_for(const Json& request) const {
        return {.source = "import probes\nprobes.main()",
                .input = request.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n",
                .files = files_};
    }

    [[nodiscard]] Finding run(const Entry& entry, const Policy& policy) const {
        if (entry.limit.empty()) return run_phases(entry, policy);
        // The policy may do without a limit on CPU time, since its timeout bounds that.
        if (entry.limit != "cpu_time" && Json::parse(policy.to_json())["limits"][entry.limit].is_null())
            return {Status::failed, "the policy lifts limits." + entry.limit};
        return run_phases(entry, Policy::from_toml(policy.to_toml(),
                                                   {sys::format("limits.{}={}", entry.limit, entry.value)}));
    }

private:
    [[nodiscard]] Finding run_phases(const Entry& entry, const Policy& policy) const {
        const Targets targets;
        Json request = facts_;
        request.update(targets.facts());
        request.update({{"group", entry.group}, {"name", entry.name}, {"phase", "look"}});
        const auto look = [&](const Json& left) {
            request["left"] = left;
            Job job = job_for(request);
            if (entry.has_input) job.read.emplace_back(targets.folder(), targets.folder());
            if (entry.has_write) job.write.emplace_back(targets.folder(), targets.folder());
            return judge(entry, run_job_(policy, std::move(job), {}), targets);
        };
        if (!entry.follows && !entry.has_neighbour) return look({});

        Json first = request;
        first.update({{"phase", "first"}, {"lingers", entry.has_neighbour}});
        std::optional<Finding> finding;
        const auto look_after = [&](std::string_view output) {
            const auto answer = answer_in(output);
            if (!finding && text_in(answer, "verdict") == "left") finding = look(answer.at("left"));
        };
        Job job = job_for(first);
        std::stop_source neighbour;
        std::string output;
        if (entry.has_neighbour) {
            job.on_stdout = [&](std::string_view bytes) {
                if (!output.append(bytes).ends_with('\n')) return;
                look_after(output);
                neighbour.request_stop();
            };
        }
        const Result earlier = run_job_(policy, std::move(job), neighbour.get_token());
        if (entry.follows) look_after(earlier.out);
        return finding.value_or(from_answer(earlier));
    }

    const JobRunner& run_job_;
    Json facts_;
    Files files_;
};

}  // namespace

Grants grants_of(const Policy& given) {
    const Policy policy = policy::for_image(given);
    Grants grants;
    if (policy::grants_root(policy)) grants.insert("root");
    if (policy.filesystem.writable_root) grants.insert("writable_root");
    if (policy.debuggers) grants.insert("debuggers");
    if (!policy.filesystem.write.empty()) grants.insert("write");
    return grants;
}

Verification run_probes(const JobRunner& run_job, const Policy& policy, const Grants& grants,
                        const Options& options, const std::filesystem::path& folder) {
    // A careless host leaves an inheritable descriptor open, so the probes are run with one.
    const sys::Fd inheritable{::open("/dev/null", O_RDONLY)};  // NOLINT(android-cloexec-open)
    Prober prober{run_job, facts_of_host(policy, options), folder};

    // stop_on is turned off, since a probe must survive its own violation to give its answer.
    std::vector<Policy> variants{policy::for_image(policy)};
    variants.front().observe.stop_on.reset();
    variants.front().filesystem.write.clear();  // No probe may leave a file in the user's folders.
    variants.front().image_user = false;        // The probes must have all that root has.
    const Result listing = run_job(variants.front(), prober.job_for(Json::object()), {});
    const auto catalogue = answer_in(listing.out);
    if (!catalogue.is_array())
        throw HostError{"the probes cannot run under this policy: their list " +
                        printable(describe_failure(listing))};
    prober.set_level(listing.enforced.isolation);
    if (listing.enforced.warm) variants.emplace_back(variants.front()).warm = false;

    Verification found{.enforced = listing.enforced};
    for (const auto& entry : catalogue.get<std::vector<Entry>>()) {
        if (!entry.needs.empty() && !grants.contains(entry.needs)) continue;
        Finding finding{};
        for (const auto& variant : variants) {
            if (finding.status != Status::failed) finding = prober.run(entry, variant);
        }
        if (finding.status == Status::failed && grants.contains(entry.unless))
            finding = {Status::skipped, "open: the policy grants " + entry.unless};
        found.probes.push_back({entry.group, entry.name, entry.promise, finding.status,
                                printable(finding.detail.substr(0, longest_detail))});
    }
    return found;
}

}  // namespace agentbox::verification
