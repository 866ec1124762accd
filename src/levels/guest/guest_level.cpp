#include "levels/guest/guest_level.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/path.hpp"
#include "levels/container/container_level.hpp"
#include "levels/gvisor/gvisor.hpp"
#include "levels/microvm/microvm.hpp"
#include "levels/seccomp/filter.hpp"

namespace agentbox::levels {
namespace {

using protocol::CellPlan;
using protocol::LimitMechanism;
using Entries = std::vector<protocol::RootEntry>;
using Kind = protocol::RootEntry::Kind;

void add_own_program(Entries& root, const std::string& loader) {
    root.push_back({Kind::bind, layout::guest_command.front(), loader});
    root.push_back(
        {Kind::bind, layout::guest_command.back(), std::filesystem::read_symlink("/proc/self/exe")});
    const auto add_library = [](dl_phdr_info* library, std::size_t, void* entries) {
        if (const std::string path = library->dlpi_name; path.starts_with('/'))
            static_cast<Entries*>(entries)->push_back(
                {Kind::bind, sys::join(layout::guest_folder, sys::name_of(path)), path});
        return 0;
    };
    ::dl_iterate_phdr(add_library, &root);
}

/// gVisor shows the outer cell's own files, so that cell has all the program's mounts.
void wrap_for_gvisor(protocol::Plan& outer, protocol::Plan& inner, const Entries& more) {
    outer.root.insert(outer.root.end(), more.begin(), more.end());
    outer.root.push_back({Kind::folder, layout::engine_state, {}});
    outer.root.push_back({Kind::folder, "/sys", {}});
    outer.cell.gvisor = CellPlan::Gvisor::around;
    inner.cell.gvisor = CellPlan::Gvisor::inside;
    inner.root.clear();
}

/// The program's binds from the host go in a folder of their own, so that none can replace a file of the
/// VMM's.
void wrap_for_microvm(protocol::Plan& outer, protocol::Plan& inner, Entries own) {
    outer.root = std::move(own);
    for (const char* folder :
         {"/sys", layout::engine_state, layout::guest_root, layout::guest_inputs, layout::trust_folder})
        outer.root.push_back({Kind::folder, folder, {}});
    for (auto& entry : inner.root) {
        if (sys::is_within(entry.path, layout::generated_proc)) outer.root.push_back(entry);
        if (entry.kind != Kind::bind) continue;
        const auto place = sys::join(layout::guest_root_parts, std::to_string(outer.root.size()));
        outer.root.push_back({Kind::bind, place, std::exchange(entry.value, place)});
    }
    outer.cell = {.limits = outer.cell.limits,
                  .scratch_options = "mode=755,size=1m",
                  .proc_masks = outer.cell.proc_masks,
                  .proxied_ports = outer.cell.proxied_ports};
    const auto& all = outer.cell.limits;
    inner.cell.limits = {.memory = all.memory,
                         .disk = all.disk,
                         .tasks = all.tasks,
                         .program_rlimits = all.program_rlimits,
                         .stack = all.stack};
}

sys::Fd make_report_file() {
    sys::Fd file{
        sys::check(::memfd_create("report", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a guest's report")};
    sys::check(::ftruncate(file.get(), sizeof(protocol::GuestReport)), "make a guest's report");
    sys::check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK), "seal a guest's report");
    return file;
}

class GuestLevel : public ContainerLevel {
public:
    GuestLevel(protocol::Plan& outer, protocol::EnginePlan engine)
        : ContainerLevel{outer}, engine_{std::move(engine)}, inner_{outer.root, outer.cell} {
        add_filters(inner_.cell);
        if (is_microvm()) {
            wrap_for_microvm(outer, inner_, engine_.root);
        } else {
            wrap_for_gvisor(outer, inner_, engine_.root);
        }
        add_own_program(outer.root, inner_.cell.loader);
        outer.cell.limits.memory = engine_.memory;
        outer.cell.limits.tasks = engine_.tasks;
    }

    void set_up(CellPlan& outer) override {
        inner_.cell.watchdog = outer.watchdog;
        ContainerLevel::set_up(outer);
        if (is_microvm()) return;
        inner_.cell.storage = outer.storage;
        if (outer.samples_disk() && outer.limits.disk)
            throw PolicyError{
                R"(filesystem.storage: isolation = "gvisor" can hold limits.disk only on a host with root, )"
                R"(mke2fs and loop devices; use "memory")"};
    }

    void prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                      std::vector<sys::Fd>& attachments) override {
        ContainerLevel::prepare_cell(cell, build, attachments);
        build.has_report = is_microvm();
        if (build.has_report) attachments.push_back(make_report_file());
    }

    [[nodiscard]] cell::Bridge bridge() const override {
        return [this](const CellPlan& outer, cell::CellResources resources, protocol::ChannelFromCell& host) {
            (is_microvm() ? bridge_to_microvm : bridge_to_gvisor)({outer, inner_, engine_.argv},
                                                                  std::move(resources), host);
        };
    }

    void amend_ready(protocol::SpawnerReady& ready) const override {
        ready.landlock = 0;  // A microVM reports its own.
        ready.observes = inner_.cell.observe.enabled;
        if (!is_microvm()) return;
        if (std::exchange(ready.limits, LimitMechanism::cgroup_v2) != LimitMechanism::rlimit) return;
        ready.warnings = {
            "no cgroup of the host holds the VMM, so limits.cpus is held only in whole cores.\n"
            "  To see how to get one, run: agentbox doctor"};
    }

private:
    [[nodiscard]] bool is_microvm() const { return engine_.kind == protocol::EnginePlan::Kind::microvm; }

    protocol::EnginePlan engine_;
    protocol::Plan inner_;
};

}  // namespace

std::unique_ptr<Level> guest_level(protocol::Plan& plan) {
    return std::make_unique<GuestLevel>(plan, plan.engine.value_or(protocol::EnginePlan{}));
}

}  // namespace agentbox::levels
