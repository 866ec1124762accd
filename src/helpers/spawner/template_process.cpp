#include "helpers/spawner/template_process.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "cell/init/init.hpp"

namespace agentbox::levels {
namespace {

constexpr std::size_t output_kept = 4096;

void die_with_spawner(int spawner) {
    // Changing user resets this, so it comes afterwards.
    sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0), "follow the spawner");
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
    const auto argv = sys::to_pointers(python.argv);
    const auto environment = sys::to_pointers(python.environment);
    sys::check(::execve(argv[0], argv.data(), environment.data()), "start {}", python.argv[0]);
    ::_exit(1);
}

struct InheritedDescriptors {
    std::vector<sys::Fd> sources;
    int socket;
    int output;
    int spawner;
};

[[noreturn]] void become_template(protocol::CellKind kind, protocol::Plan plan, Level& level,
                                  InheritedDescriptors inherited) {
    cell::ChannelFromTemplate spawner{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(spawner, [&] {
        replace_descriptors(inherited.socket, inherited.output);
        // Where the hard RLIMIT_CORE is 0 a piped dump cannot be stopped, but it can be left empty.
        sys::try_write_setting(AT_FDCWD, "/proc/self/coredump_filter", "0");
        level.enter_template(kind, plan, std::move(inherited.sources));
        die_with_spawner(inherited.spawner);
        sys::close_all_except({protocol::helper_socket});
        if (kind == protocol::CellKind::python) exec_python(plan.python);
        cell::serve_cells(spawner, {}, {.bridge = level.bridge()});
    });
}

}  // namespace

TemplateProcess::TemplateProcess(protocol::CellKind kind, const protocol::Plan& plan, Level& level,
                                 int cgroup)
    : ending_signal_{level.ending_signal()} {
    auto [ours, theirs] = sys::make_socket_pair();
    auto printed = sys::make_pipe();
    const sys::Fd spawner = sys::open_process(::getpid());
    InheritedDescriptors inherited{level.open_for_template(plan), theirs.get(), printed.write.get(),
                                   spawner.get()};
    auto child = sys::clone_process(level.template_namespaces(kind), cgroup);
    if (!child) become_template(kind, plan, level, std::move(inherited));
    pid_ = child->pid;
    handle_ = std::move(child->handle);
    output_ = std::move(printed.read);
    sys::set_nonblocking(output_.get());
    channel = {std::move(ours), protocol::Peer::trusted};
}

TemplateProcess::~TemplateProcess() {
    sys::kill_process(handle_.get(), ending_signal_);
    pollfd ended{handle_.get(), POLLIN, 0};
    // If it does not end, it is still importing modules, and has no cells.
    if (::poll(&ended, 1, 1000) <= 0) sys::kill_process(handle_.get());
    sys::reap_process(handle_.get());
}

void TemplateProcess::move_to(int cgroup) const {
    // The number is still its own, since only the destructor reaps it.
    sys::write_setting(cgroup, "cgroup.procs", std::to_string(pid_));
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

std::string TemplateProcess::final_output() {
    read_output();
    return std::string{sys::trim(printed_)};
}

}  // namespace agentbox::levels
