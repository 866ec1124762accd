#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>

#include <array>
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/network.hpp"
#include "model/policy/platform.hpp"
#include "model/policy/url.hpp"

namespace agentbox {

std::string_view to_string(Preset preset) {
    switch (preset) {
        case Preset::strict:
            return "strict";
        case Preset::large:
            return "large";
        default:
            return "default";
    }
}

std::string_view to_string(Isolation isolation) {
    constexpr std::array names{"container", "process", "gvisor", "microvm", "wasm", "remote"};
    return names.at(static_cast<std::size_t>(isolation));
}

std::string_view to_string(Scan::Mode mode) {
    constexpr std::array names{"off", "flag", "block"};
    return names.at(static_cast<std::size_t>(mode));
}

std::string_view to_string(Accelerator accelerator) {
    return accelerator == Accelerator::kvm ? "kvm" : "emulated";
}

std::string_view to_string(Execute execute) {
    return execute == Execute::all ? "all" : "runtime";
}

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
    }
}

void Policy::validate() const {
    using namespace policy;
    if (isolation.empty()) throw PolicyError{R"(isolation: the list is empty; name "container")"};
    for_each_limit(limits, [](std::string_view key, const auto& value) {
        sys::at_place(sys::format("limits.{}", key), [&] { check_limit(key, value); });
    });
    if (filesystem.read.size() > bounds::read_paths) {
        throw PolicyError{sys::format("filesystem.read: more than {} paths; name a folder that holds them",
                                      bounds::read_paths)};
    }
    for (const auto& path : filesystem.read) sys::at_place("filesystem.read", [&] { check_read_path(path); });
    for (const auto& pattern : filesystem.hide)
        sys::at_place("filesystem.hide", [&] { check_pattern(pattern); });
    if (filesystem.image)
        sys::at_place("filesystem.image", [&] { check_read_path({*filesystem.image, "/image"}); });
    sys::at_place("filesystem.image_size",
                  [&] { check_limit("disk", std::optional{filesystem.image_size}); });
    if (!observe.enabled && (observe.reads || observe.stop_on))
        throw PolicyError{R"(observe.enabled: false needs reads = false and stop_on = "never")"};
    for (const auto& entry : environment)
        sys::at_place("environment", [&] { check_variable(entry.first, entry.second); });
    for (const auto& row : languages)
        sys::at_place("languages." + row.first, [&] { check_language(row.first, row.second); });
    check_network(*this);
    check_platform(*this);
    if (!remote.url.empty()) sys::at_place("remote.url", [&] { check_server(remote); });
}

}  // namespace agentbox
