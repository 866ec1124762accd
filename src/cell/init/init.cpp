#include "cell/init/init.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <boost/container_hash/hash.hpp>

#include <agentbox/job.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"
#include "base/sys/tree.hpp"
#include "cell/files/file_receiver.hpp"
#include "cell/files/file_sender.hpp"
#include "cell/init/input_receiver.hpp"
#include "cell/init/program.hpp"
#include "cell/init/supervise.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {
namespace {

constexpr auto rehearsal_delay = std::chrono::milliseconds{1};

/// Forking the worker has made init's pages shared again. This takes them back while no caller is waiting.
void rehearse() {
    auto [one, other] = sys::make_socket_pair();
    protocol::ChannelToCell sender{std::move(one), protocol::Peer::trusted};
    protocol::ChannelFromCell receiver{std::move(other), protocol::Peer::trusted};
    sender.send(protocol::Start{.argv = {4, layout::python_script}, .cwd = layout::workspace});
    sys::PollSet events;
    events.watch(receiver.fd(), POLLIN, [&] { receiver.await(); });
    events.wait();
    sys::list_folder(".");
}

/// Nothing if the host lets go of the cell instead.
std::optional<protocol::Start> await_start(const Setting& setting, protocol::ChannelFromCell& host,
                                           InputReceiver& input) {
    FileReceiver receiver{setting.folder};
    while (auto message = host.await()) {
        if (const auto* secret = std::get_if<protocol::PutSecret>(&*message)) {
            setting.retained.provisions->put(*secret);
            continue;
        }
        if (std::holds_alternative<protocol::ConnectProxy>(*message)) {
            setting.retained.provisions->join(host.take_descriptor());
            continue;
        }
        if (input.accept(*message, host)) continue;
        auto start = receiver.accept(std::move(*message));
        if (start && setting.plan.process) setting.folder.relocate(*start, setting.view.readable);
        if (start) return start;
    }
    return std::nullopt;
}

bool holds_only_the_source(const protocol::Start& start) {
    const sys::Fd folder =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + start.collect, O_RDONLY | O_DIRECTORY);
    return folder && std::ranges::all_of(sys::list_folder(folder.get()), [&](const std::string& name) {
               const auto status = name == start.skip ? sys::try_status(name, folder.get()) : std::nullopt;
               return status && !S_ISDIR(status->st_mode);
           });
}

/// Nothing unless the call has a source, and it is a file that is no larger than a source may be.
std::optional<std::size_t> try_hash_source(const protocol::Start& start) {
    if (start.skip.empty()) return std::nullopt;
    const sys::Fd file =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + sys::join(start.collect, start.skip),
                              O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (!file || !S_ISREG(sys::status_of(file.get()).st_mode)) return std::nullopt;
    std::size_t hash = 0;
    for (std::size_t size = 0; size <= bounds::source.bytes;) {
        const auto piece = sys::read_all(file.get(), protocol::chunk_size - 1);
        if (piece.empty()) return hash;
        boost::hash_combine(hash, std::hash<std::string>{}(piece));
        size += piece.size();
    }
    return std::nullopt;
}

/// Every other process has been killed. Their deaths are awaited before any file is touched.
Listing harvest(const Setting& setting, protocol::Start start, std::optional<std::size_t> source_hash) {
    const auto is_source_there = [&] { return try_hash_source(start) == source_hash; };
    if (!setting.retained.upper && holds_only_the_source(start) && is_source_there()) return {};
    kill_all();
    restore_access_to(start.collect);
    if (!is_source_there()) start.skip.clear();  // A program may well write a main.py of its own.
    return list_harvest(setting, start, {}, Others::dead);
}

void clear_up(const Setting& setting) {
    if (setting.plan.process) sys::try_remove_tree(setting.folder.path());
}

void serve_call(Setting& setting, protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    Streams streams{host};
    Program program{setting, streams.open_pipes(), worker_main};
    Observer observer{setting, host, std::move(program.listener), std::move(setting.retained.name_server)};
    host.send(protocol::Ready{});
    if (worker_main && !sys::wait_for(host.fd(), POLLIN, rehearsal_delay)) rehearse();

    InputReceiver input{*setting.memory};
    const auto start = await_start(setting, host, input);
    if (!start) return kill_all();
    if (auto file = input.take_file()) program.replace_input(std::move(file));
    if (start->collect != layout::workspace) make_folders_safely(start->collect);
    const auto source_hash = try_hash_source(*start);
    const auto ending = supervise(setting, host, program, streams, observer, *start);
    host.post(ending);
    if (!std::holds_alternative<protocol::Exit>(ending)) return;
    for (FileSender shipment{host, harvest(setting, *start, source_hash), start->most_file_bytes};
         !shipment.advance();)
        host.drain();
    clear_up(setting);
    host.post(protocol::Done{});
    host.flush();  // Before all of the above is closed.
}

void serve_session(Setting& setting, protocol::ChannelFromCell& host, const Duties& duties) {
    host.send(protocol::Ready{});
    InputReceiver none{*setting.memory};
    auto start = await_start(setting, host, none);
    if (!start) return;
    const protocol::Exit exit = duties.session_main(setting, host, *start, duties.worker_main);
    host.post(exit);
    // A session that its caller did not close returns its files, which exist nowhere else.
    if (exit.ending != protocol::Exit::Ending::exited) {
        for (FileSender shipment{host, harvest(setting, *start, std::nullopt), start->most_file_bytes};
             !shipment.advance();)
            host.drain();
    }
    clear_up(setting);
    host.post(protocol::Done{});
}

}  // namespace

void leave_template(int socket) {
    sys::block_all_signals();  // The template's handlers would let the program interrupt init.
    sys::set_signal(SIGCHLD, SIG_DFL);
    sys::close_all_except({socket});
    const sys::Fd null = sys::open_path("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) sys::redirect(null.get(), stream);
}

Materials receive_materials(protocol::ChannelFromCell& host, bool has_mounts) {
    const auto message = host.await();
    if (!message) ::_exit(0);
    const auto& build = std::get<protocol::Build>(*message);
    Materials materials;
    materials.needs_proc = build.needs_proc;
    materials.runs_compiled_code = build.runs_compiled_code;
    while (materials.cgroup_tasks.size() < build.cgroups)
        materials.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs)
        materials.inputs.push_back({at, has_mounts ? host.take_descriptor() : sys::Fd{}});
    while (materials.layers.size() < build.layers) materials.layers.push_back(host.take_descriptor());
    if (build.has_report) materials.report = host.take_descriptor();
    materials.is_session = build.is_session;
    materials.folder = PrivateFolder{build.folder};
    return materials;
}

void serve(const protocol::CellPlan& plan, Materials materials, Retained retained,
           protocol::ChannelFromCell& host, const Duties& duties) {
    Setting setting{plan, view_of(plan, materials), std::move(retained), materials.folder};
    const bool is_session = std::exchange(materials, Materials{}).is_session;
    is_session ? serve_session(setting, host, duties) : serve_call(setting, host, duties.worker_main);
    host.drain();
    // Exiting now would keep this core busy with the cell's teardown while the host reads the result.
    while (true) ::pause();
}

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const Duties& duties) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    protocol::live_and_exit(host, [&] {
        leave_template(host.fd());
        Materials materials = receive_materials(host, !plan.process);
        if (duties.bridge) return duties.bridge(plan, std::move(materials), host);
        Retained retained =
            plan.process ? confine_without_namespaces(plan, materials) : confine(plan, materials);
        serve(plan, std::move(materials), std::move(retained), host, duties);
    });
}

}  // namespace agentbox::cell
