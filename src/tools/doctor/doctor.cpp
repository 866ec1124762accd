#include <agentbox/doctor.hpp>

#include <algorithm>

#include <agentbox/error.hpp>
#include <nlohmann/json.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "host/planning/planner.hpp"
#include "levels/traits.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox {
namespace {

using Status = Check::Status;

/// Errors and warnings say what is wrong on their first line, and what to do on the others.
Check from_message(std::string name, Status status, std::string_view message) {
    const auto end = std::min(message.find('\n'), message.size());
    return {std::move(name), status, std::string{message.substr(0, end)},
            std::string{sys::trim(sys::replace_all(message.substr(end), "\n  ", "\n"))}};
}

Check check_landlock(const Enforced& enforced) {
    if (enforced.landlock > 0) return {"landlock", Status::ok, sys::format("version {}", enforced.landlock)};
    return {"landlock", Status::weak, "not available, so mounts alone confine files",
            "Use Linux 5.19 or later, with landlock in its lsm= boot parameter."};
}

Check check_users(const Enforced& enforced) {
    if (!enforced.users_pretended)
        return {"users", Status::ok, "each of the image's users has an id of its own"};
    return {"users", Status::weak, "this user has one id, so su and chown succeed without effect",
            "Install newuidmap, and give this user 65,536 ids in /etc/subuid and /etc/subgid."};
}

Check check_disk(const Enforced& enforced) {
    if (enforced.disk != "sampled") return {"disk", Status::ok, enforced.disk};
    return {"disk", Status::weak, "limits.disk is sampled, so a fast writer can pass it for a moment",
            "An exact limit needs root, mke2fs and loop devices."};
}

Check check_python(Sandbox& box, bool may_be_warm) {
    const char* name = "python";
    try {
        const auto result = box.run({.source = "import sys; print(sys.executable or sys.platform, end='')"});
        result.check();
        const bool as_asked = result.enforced.warm == (box.policy().warm && may_be_warm);
        return {name, as_asked ? Status::ok : Status::weak,
                sys::format("{}, {}", printable(result.out), result.enforced.warm ? "warm" : "cold"),
                as_asked ? "" : "Warm calls need CPython 3.10 or later, with ctypes."};
    } catch (const Error& error) {
        return from_message(name, Status::weak, error.what());
    }
}

/// Runs a program that does nothing. An image may lack `true`, but ENOENT also shows that the cell ran.
Result run_nothing(Sandbox& box, Isolation level) {
    auto result = levels::traits_of(level).runs_only_wasm
                      ? box.run({.source = R"x((module (func (export "_start"))))x", .language = "wasm"})
                      : box.exec({.argv = {"true"}});
    if (!box.policy().filesystem.image || result.start_errno != ENOENT) result.check();
    return result;
}

/// Checks that a level is installed without starting its engine, which takes seconds.
Check look_for(Isolation level, const Policy& policy, const Options& options) {
    const std::string name{to_string(level)};
    Policy plain;
    plain.microvm = policy.microvm;
    try {
        sys::as_host_error([&] { const host::Planner planner{plain, level, {.python = options.python}}; });
        return {name, Status::ok, sys::format("its engine was found; try it with --isolation {}", name)};
    } catch (const Error& error) {
        return from_message(name, Status::absent, error.what());
    }
}

struct Trial {
    Check level;
    std::vector<Check> details{};
};

Trial try_level(Policy policy, Isolation level, Options options) {
    const std::string name{to_string(level)};
    std::map<bool, std::string> shortfalls;  // Keyed by whether the warning is about observing.
    policy.isolation = {level};
    if (level != Isolation::microvm) policy.risk = {};
    options.on_warning = [&](std::string_view warning) {
        shortfalls[warning.starts_with("violations")] = warning;
    };
    options.spare_cells = 0;
    const auto unless_short = [&](bool of_observing, std::string check, std::string detail) {
        if (!shortfalls.contains(of_observing)) return Check{std::move(check), Status::ok, std::move(detail)};
        return from_message(std::move(check), Status::weak, shortfalls.at(of_observing));
    };
    try {
        Sandbox box{policy, std::move(options)};
        const auto enforced = run_nothing(box, level).enforced;
        Trial trial{
            {name, Status::ok,
             sys::format("a cell ran, with seccomp and {} new namespaces", enforced.namespaces.size())},
            {unless_short(false, "limits", enforced.limits)}};
        if (enforced.accelerator == "emulated")
            trial.details.push_back({"kvm", Status::weak, "the VM is emulated, which is no boundary",
                                     "Remove microvm.accelerator from the policy."});
        if (levels::traits_of(level).has_linux_kernel) trial.details.push_back(check_landlock(enforced));
        if (enforced.root || enforced.writable_root) trial.details.push_back(check_users(enforced));
        if (!enforced.disk.empty()) trial.details.push_back(check_disk(enforced));
        trial.details.push_back(
            levels::traits_of(level).observes
                ? unless_short(true, "observe",
                               enforced.observed ? "violations are reported" : "off, by the policy")
                : Check{"observe", Status::weak, "this level refuses attempts without reporting them",
                        "Choose container or microvm to see them."});
        trial.details.push_back(check_python(box, levels::traits_of(level).may_be_warm(policy)));
        return trial;
    } catch (const Error& error) {
        return {from_message(name, Status::failed, error.what())};
    }
}

/// Runs no code on the server, which may accept only one task.
Trial try_server(Policy policy, Options options) {
    policy.isolation = {Isolation::remote};
    std::vector<Check> withheld;
    options.on_warning = [&](std::string_view line) {
        withheld.push_back(
            {"ceiling", Status::weak, std::string{line}, "Ask for less, or widen the server's policy."});
    };
    try {
        const Sandbox box{policy, std::move(options)};
        return {{"remote", Status::ok, sys::format("{} took the token and the policy", policy.remote.url)},
                withheld};
    } catch (const Error& error) {
        return {from_message("remote", Status::failed, error.what())};
    }
}

}  // namespace

std::string_view to_string(Status status) {
    constexpr std::array names{"ok", "weak", "failed", "absent"};
    return names.at(static_cast<std::size_t>(status));
}

std::string Diagnosis::to_text() const {
    std::string text;
    for (const auto& check : checks) {
        text += sys::format("{:<11}{:<8}{}\n", check.name, to_string(check.status), printable(check.detail));
        for (const auto line : sys::split(check.fix, "\n"))
            text += sys::format("{:<19}{}\n", "", printable(line));
    }
    return text;
}

std::string Diagnosis::to_json() const {
    using Json = nlohmann::ordered_json;
    Json rows = Json::array();
    for (const auto& [name, status, detail, fix] : checks) {
        rows.push_back({{"name", name}, {"status", to_string(status)}, {"detail", detail}, {"fix", fix}});
    }
    return Json{{"ok", ok}, {"checks", rows}}.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Diagnosis doctor(const Policy& policy, const Options& options) {
    policy.validate();
    const Policy walls = policy::walls_only(policy);
    Diagnosis diagnosis;
    std::map<Isolation, Trial> trials;
    for (const auto level :
         {Isolation::container, Isolation::process, Isolation::gvisor, Isolation::microvm, Isolation::wasm}) {
        const bool is_tried =
            levels::traits_of(level).runs_natively || std::ranges::count(walls.isolation, level) > 0;
        diagnosis.checks.push_back(
            is_tried ? trials.emplace(level, try_level(walls, level, options)).first->second.level
                     : look_for(level, walls, options));
    }
    if (std::ranges::count(walls.isolation, Isolation::remote) > 0)
        diagnosis.checks.push_back(
            trials.emplace(Isolation::remote, try_server(walls, options)).first->second.level);
    const auto works = [&](Isolation level) { return trials.at(level).level.status == Status::ok; };
    diagnosis.ok = std::ranges::any_of(walls.isolation, works);
    auto preferred = walls.isolation;  // If none of those works, the user may well turn to another.
    preferred.insert(preferred.end(), {Isolation::container, Isolation::process});
    if (const auto level = std::ranges::find_if(preferred, works); level != preferred.end()) {
        std::ranges::copy(trials.at(*level).details, std::back_inserter(diagnosis.checks));
    }
    return diagnosis;
}

std::string apparmor_profile() {
    // A profile's path is a pattern, so special characters are escaped. Its name differs per installation.
    const std::string spawner = launcher::helper_folder() / "agentbox-spawner";
    std::string pattern;
    for (const char letter : spawner) {
        const bool plain =
            sys::lowercase({&letter, 1}).find_first_of("abcdefghijklmnopqrstuvwxyz0123456789/_.-") == 0;
        pattern += plain ? std::string{letter} : sys::format("\\x{:02x}", static_cast<unsigned char>(letter));
    }
    return sys::format(
        "# Lets agentbox's helper use user namespaces. Code in a cell still cannot: its seccomp filter "
        "refuses.\n"
        "abi <abi/4.0>,\n"
        "profile agentbox-{:08x} \"{}\" flags=(unconfined) {{\n"
        "  userns,\n"
        "}}\n",
        std::hash<std::string>{}(spawner) & 0xFFFFFFFFU, pattern);
}

}  // namespace agentbox
