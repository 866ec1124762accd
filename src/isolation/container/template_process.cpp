#include "isolation/container/template_process.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "cell/mounts.hpp"
#include "cell/template.hpp"
#include "isolation/container/root.hpp"
#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/mount.hpp"
#include "sys/text.hpp"

namespace agentbox::container {
namespace {

constexpr std::size_t output_kept = 4096;

void rename_host() {
    const std::string_view name = layout::host_name;
    const std::string_view domain = "(none)";
    sys::check(::sethostname(name.data(), name.size()), "set the host name");
    sys::check(::setdomainname(domain.data(), domain.size()), "set the domain name");
}

/// Modules write caches as they are imported. Cells cover these places with their own.
void mount_scratch_for_preload(const protocol::Plan& plan) {
    const auto bootstrap = sys::try_read_file(layout::python_script).value_or("");
    cell::mount_scratch(plan.cell, true);
    sys::create_file(layout::python_script, bootstrap);
    for (const char* place : layout::scratch) sys::check(::chmod(place, 01777), "open up {}", place);
}

void die_with_spawner(int spawner) {
    sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0),
               "follow the spawner");  // Changing user resets it.
    if (sys::wait_for(spawner, POLLIN, std::chrono::seconds{0})) ::_exit(0);
}

/// Python notes what kind of file each stream is when it starts, so these are pipes, as in a cell.
void replace_descriptors(int socket, int output) {
    const auto input = sys::make_pipe();
    sys::redirect(input.read.get(), STDIN_FILENO);
    sys::redirect(output, STDOUT_FILENO);
    sys::redirect(output, STDERR_FILENO);
    sys::redirect(socket, protocol::helper_socket);
}

[[noreturn]] void exec_python(const protocol::PythonPlan& python) {
    sys::check(::chdir(layout::workspace), "enter {}", layout::workspace);
    const auto argv = sys::to_pointers(python.argv);
    const auto environment = sys::to_pointers(python.environment);
    sys::check(::execve(argv[0], argv.data(), environment.data()), "start {}", python.argv[0]);
    ::_exit(1);
}

struct Inheritance {
    std::vector<sys::Fd> sources;
    int socket;
    int output;
    int spawner;
};

[[noreturn]] void become_template(protocol::CellKind kind, const protocol::Plan& plan,
                                  const Identity& identity, Inheritance inherited) {
    cell::ChannelFromTemplate spawner{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    const bool is_python = kind == protocol::CellKind::python;
    protocol::live_and_exit(spawner, [&] {
        replace_descriptors(inherited.socket, inherited.output);
        enter_new_root(plan.root, std::move(inherited.sources));
        if (is_python && plan.python.preloads) mount_scratch_for_preload(plan);
        rename_host();
        // Where the hard RLIMIT_CORE is 0 a piped dump cannot be stopped, but it can be left empty.
        sys::try_write_setting(AT_FDCWD, "/proc/self/coredump_filter", "0");
        identity.assume();
        die_with_spawner(inherited.spawner);
        sys::close_all_except({protocol::helper_socket});
        if (is_python) exec_python(plan.python);
        cell::serve_cells(spawner, {}, cell::exec_when_started);
    });
}

}  // namespace

TemplateProcess::TemplateProcess(protocol::CellKind kind, const protocol::Plan& plan, Identity& identity,
                                 int cgroup) {
    auto [ours, theirs] = sys::make_socket_pair();
    auto printed = sys::make_pipe();
    const sys::Fd spawner = sys::open_process(::getpid());
    Inheritance inherited{open_root_sources(plan.root, identity), theirs.get(), printed.write.get(),
                          spawner.get()};
    auto child =
        sys::clone_process(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS, cgroup);
    if (!child) become_template(kind, plan, identity, std::move(inherited));
    handle_ = std::move(child->handle);
    output_ = std::move(printed.read);
    sys::set_nonblocking(output_.get());
    channel = {std::move(ours), protocol::Peer::trusted};
    channel.post(plan.cell);
}

TemplateProcess::~TemplateProcess() {
    sys::kill_process(handle_.get());
    sys::reap_process(handle_.get());
}

void TemplateProcess::read_output() {
    std::array<char, output_kept> buffer{};
    while (output_) {
        const auto count = ::read(output_.get(), buffer.data(), buffer.size());
        if (count == 0) output_.close();
        if (count <= 0) return;
        printed_.append(buffer.data(), count);
        printed_.erase(0, printed_.size() - std::min(printed_.size(), output_kept));
    }
}

std::string TemplateProcess::last_words() {
    read_output();
    return std::string{sys::trim(printed_)};
}

}  // namespace agentbox::container
