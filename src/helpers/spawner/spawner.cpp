#include "helpers/spawner/spawner.hpp"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/signalfd.h>

#include <csignal>

#include "base/protocol/cell_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "cell/walls/landlock.hpp"
#include "levels/container/container_level.hpp"
#include "levels/guest/guest_level.hpp"
#include "levels/process/process_level.hpp"
#include "levels/seccomp/filter.hpp"

namespace agentbox::levels {
namespace {

using protocol::CellKind;

constexpr auto removal_retry = std::chrono::milliseconds{5};

constexpr const char* one_id_warning =
    "cells have only one uid, so every program and file is root's, and chown and su succeed without effect.\n"
    "  For real users, run: sudo apt-get install uidmap; sudo usermod --add-subuids 200000-265535 "
    "--add-subgids "
    "200000-265535 $USER";

std::string dynamic_loader() {
    Dl_info loader{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return ::dladdr(reinterpret_cast<void*>(::getauxval(AT_BASE)), &loader) != 0 ? loader.dli_fname : "";
}

/// A service manager signals every process at once. Catching that lets the spawner remove its cgroups.
sys::Fd watch_ending_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
    sys::change_signal_mask(SIG_BLOCK, signals);
    return sys::Fd{sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch signals")};
}

/// With an engine, the plan becomes that of the outer cell.
std::unique_ptr<Level> level_for(protocol::Plan& plan) {
    if (plan.cell.loader.empty()) plan.cell.loader = dynamic_loader();
    if (plan.engine) return guest_level(plan);
    return plan.cell.process ? process_level() : std::make_unique<ContainerLevel>(plan);
}

/// Returns the socket.
sys::Fd send_to_init(sys::Fd socket, const protocol::Build& build, std::vector<sys::Fd> attachments) {
    protocol::ChannelToCell to_cell{std::move(socket), protocol::Peer::hostile};
    to_cell.post(build, std::move(attachments));
    to_cell.flush();
    if (to_cell.unsent() > 0) throw PolicyError{"the paths of the inputs are too long"};
    return to_cell.release();
}

}  // namespace

Spawner::Spawner(ChannelFromSpawner& host, protocol::Plan plan)
    : host_{host},
      plan_{std::move(plan)},
      level_{level_for(plan_)},
      cgroups_{std::make_shared<cgroups::Cgroups>(plan_.cell.limits, level_->separate_user())} {
    const cgroups::Cgroups& groups = *cgroups_.back();
    auto& cell = plan_.cell;
    cell.landlock = cell::usable_landlock_version();
    cell.watchdog = groups.mechanism() == protocol::LimitMechanism::rlimit;
    level_->set_up(cell);
    if (cell.only_runtime && cell.landlock == 0) {
        throw HostError{
            "filesystem.execute = \"runtime\" needs Landlock (Linux 5.19), which this kernel lacks.\n"
            "  Add landlock to the kernel's lsm= list, or set filesystem.execute = \"all\"."};
    }
    auto warnings = groups.warnings();
    if (const auto obstacle =
            cell.observe.enabled || cell.image_root ? obstacle_to_observing() : std::nullopt) {
        if (cell.observe.reads || cell.observe.stop_on)
            throw HostError{"observe.reads and observe.stop_on cannot be done: " + *obstacle};
        if (cell.observe.enabled) warnings.push_back("violations are refused but not reported: " + *obstacle);
        cell.observe.enabled = cell.can_listen = false;
    }
    add_filters(cell);
    const bool pretends_users = cell.users && cell.users->is_pretended;
    if (pretends_users && cell.grants_root()) warnings.emplace_back(one_id_warning);
    protocol::SpawnerReady ready{groups.mechanism(),  cell.landlock,        groups.unenforced(),
                                 std::move(warnings), cell.observe.enabled, pretends_users,
                                 cell.storage};
    level_->amend_ready(ready);
    host_.post(ready);
}

void Spawner::serve() {
    const sys::Fd signals = watch_ending_signals();
    for (bool serving = read_host(); serving;) {
        sys::PollSet events;
        for (const auto kind : {CellKind::native, CellKind::python}) watch_template(events, kind);
        host_.flush();
        events.watch(host_.fd(), host_.events(), [&] { serving = read_host(); });
        watch_released(events);
        // A fork of the host may hold the socket open, so its end of file is not enough.
        events.watch(protocol::host_handle, POLLIN, [&] { serving = false; });
        events.watch(signals.get(), POLLIN, [&] { serving = false; });
        events.wait();
    }
}

void Spawner::watch_template(sys::PollSet& events, CellKind kind) {
    auto& process = template_of(kind);
    if (!process) return;
    process->channel.flush();
    events.watch(process->output(), POLLIN, [&process] { process->read_output(); });
    events.watch(process->channel.fd(), process->channel.events(), [this, kind] { read_template(kind); });
}

void Spawner::watch_released(sys::PollSet& events) {
    std::erase_if(cells_, [this](const auto& entry) {
        if (!entry.second.released || entry.second.init || !entry.second.cgroups->remove(entry.first))
            return false;
        level_->clean_up_cell(entry.first);
        return true;
    });
    cgroups_.remove_if([this](const auto& each) { return each.use_count() == 1 && each != cgroups_.back(); });
    for (auto& entry : cells_) {
        Cell& cell = entry.second;
        if (!cell.released) continue;
        events.watch(cell.init.get(), POLLIN, [&cell] { cell.init.close(); });
        if (!cell.init) events.wake_at(sys::Clock::now() + removal_retry);
    }
}

bool Spawner::read_host() {
    const bool open = host_.fill();
    while (auto message = open ? host_.next() : std::nullopt) {
        if (auto* whole = std::get_if<protocol::Plan>(&*message)) {
            protocol::swap_discovered_parts(plan_, *whole);
        } else if (const auto* request = std::get_if<protocol::BuildCell>(&*message)) {
            build(*request);
        } else if (const auto* folders = std::get_if<protocol::AttachFolders>(&*message)) {
            attach_folders(*folders);
        } else if (const auto* change = std::get_if<protocol::ChangeTenant>(&*message)) {
            change_tenant(change->tenant);
        } else {
            release(std::get<protocol::ReleaseCell>(*message).id);
        }
    }
    return open;
}

void Spawner::read_template(CellKind kind) {
    auto& process = template_of(kind);
    const bool open = process && process->channel.fill();
    while (const auto message = process ? process->channel.next() : std::nullopt) {
        std::visit(protocol::Overloaded{
                       [&](const protocol::TemplateReady& ready) {
                           if (kind == CellKind::python) host_.post(ready);
                       },
                       [&](const protocol::Failure& failure) { lose_template(kind, failure); },
                       [&](const protocol::CellCloned& cell) {
                           cloned(cell.id, process->channel.take_descriptor());
                       },
                       [&](const protocol::CellFailed& cell) { fail(cell.id, cell.failure); },
                   },
                   *message);
    }
    if (!open && process) lose_template(kind, {.message = "the process that builds cells ended"});
}

TemplateProcess& Spawner::running_template(CellKind kind) {
    auto& known = template_of(kind);
    if (known) return *known;
    auto& process = known.emplace(kind, plan_, *level_, cgroups_.back()->template_group());
    process.channel.post(plan_.cell);
    return process;
}

void Spawner::build(const protocol::BuildCell& request) {
    Cell& cell = cells_[request.id];
    const bool starts_python = request.spec.kind == CellKind::python && plan_.python.starts_in_cell;
    cell.kind = starts_python ? CellKind::native : request.spec.kind;
    cell.cgroups = cgroups_.back();
    try {
        auto& channel = running_template(cell.kind).channel;

        auto groups = cell.cgroups->create(request.id);
        protocol::Build build{static_cast<std::uint32_t>(groups.v1_tasks.size()),
                              {},
                              request.spec.runs_compiled_code,
                              request.spec.needs_proc};
        build.is_session = request.spec.is_session;
        build.late_folders = request.spec.late_folders;
        if (starts_python) build.python = plan_.python;
        auto attachments = std::move(groups.v1_tasks);
        level_->prepare_cell(request, build, attachments);
        if (build.has_report) cell.report = sys::duplicate(attachments.back().get());
        auto [host_end, cell_end] = sys::make_socket_pair();
        cell.socket = send_to_init(std::move(host_end), build, std::move(attachments));
        if (build.late_folders != protocol::LateFolders::none)
            cell.for_late_folders = sys::duplicate(cell.socket.get());
        cell.meter = groups.meter;

        const bool has_cgroup{groups.v2_folder};
        auto descriptors = protocol::descriptor_list(std::move(cell_end));
        if (has_cgroup) descriptors.push_back(std::move(groups.v2_folder));
        channel.post(protocol::CloneCell{request.id, has_cgroup}, std::move(descriptors));
        channel.flush();
    } catch (const std::exception& error) {
        fail(request.id, cell::explain_build_failure(plan_.cell, error));
    }
}

void Spawner::attach_folders(const protocol::AttachFolders& request) try {
    protocol::Build build;
    std::vector<sys::Fd> attachments;
    level_->add_folders(request.spec, build, attachments);
    send_to_init(std::move(cells_.at(request.id).for_late_folders), build, std::move(attachments));
} catch (const std::exception& error) {
    host_.post(protocol::CellFailed{request.id, protocol::to_failure(error)});  // The host will release it.
}

void Spawner::change_tenant(const std::string& tenant) {
    auto& limits = plan_.cell.limits;
    if (!limits.quota) return;
    limits.quota->tenant = tenant;
    const auto& groups =
        cgroups_.emplace_back(std::make_shared<cgroups::Cgroups>(limits, level_->separate_user()));
    for (const auto& process : templates_) {
        if (process && groups->template_group() >= 0) process->move_to(groups->template_group());
    }
}

void Spawner::cloned(protocol::CellId id, sys::Fd init) {
    Cell& cell = cells_.at(id);
    cell.init = std::move(init);
    const bool has_report{cell.report};
    auto descriptors = protocol::descriptor_list(std::move(cell.socket));
    if (has_report) descriptors.push_back(std::move(cell.report));
    host_.post(protocol::CellBuilt{id, cell.meter, has_report}, std::move(descriptors));
}

void Spawner::fail(protocol::CellId id, const protocol::Failure& failure) {
    host_.post(protocol::CellFailed{id, failure});
    release(id);
}

void Spawner::release(protocol::CellId id) {
    Cell& cell = cells_.at(id);
    cell.released = true;
    cell.socket.close();
    cell.for_late_folders.close();
    if (cell.init) sys::kill_process(cell.init.get(), level_->ending_signal());
}

/// A template's cells die with it. Those that were handed over already tell the host by closing their
/// sockets.
void Spawner::lose_template(CellKind kind, protocol::Failure failure) {
    auto& process = template_of(kind);
    const auto words =
        process && failure.cause == protocol::Failure::Cause::host ? process->final_output() : "";
    if (!words.empty()) failure.message += ":\n" + words;
    process.reset();
    for (const auto& [id, cell] : cells_) {
        if (cell.kind == kind && cell.socket) fail(id, failure);
    }
}

std::optional<TemplateProcess>& Spawner::template_of(CellKind kind) {
    return templates_.at(static_cast<std::size_t>(kind));
}

}  // namespace agentbox::levels
