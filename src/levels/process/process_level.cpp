#include "levels/process/process_level.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/tree.hpp"
#include "cell/walls/landlock.hpp"
#include "cell/walls/private_folder.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::levels {
namespace {

constexpr std::string_view prefix = "agentbox-cells-";
constexpr int first_landlock_with_scopes = 6;

/// A folder is locked while its spawner lives, so one of ours that can be locked was left by a killed one.
void remove_abandoned(const std::string& parent) {
    for (const auto& name : sys::list_folder(parent)) {
        if (!name.starts_with(prefix)) continue;
        const auto path = sys::join(parent, name);
        const sys::Fd folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
        if (!folder || sys::status_of(folder.get()).st_uid != ::geteuid()) continue;
        // An empty folder may be new, and not yet locked.
        if (!sys::list_folder(folder.get()).empty() && ::flock(folder.get(), LOCK_EX | LOCK_NB) == 0)
            sys::try_remove_tree(path);
    }
}

class ProcessLevel : public Level {
public:
    ProcessLevel() = default;
    AGENTBOX_IMMOVABLE(ProcessLevel);
    ~ProcessLevel() override {
        for (int attempts = 100; lock_ && attempts > 0 && !sys::try_remove_tree(folder_); --attempts) {
            std::this_thread::sleep_for(std::chrono::milliseconds{5});  // A killed process is still writing.
        }
    }

    [[nodiscard]] std::optional<unsigned> separate_user() const override { return std::nullopt; }

    void set_up(protocol::CellPlan& plan) override {
        if (plan.landlock < first_landlock_with_scopes) {
            throw HostError{
                sys::format("isolation = \"process\" needs Landlock version 6 to keep signals inside a cell, "
                            "and this host has {}.\n"
                            "  Use Linux 6.12 or later with landlock in its lsm= boot parameter, and a "
                            "seccomp profile that allows it.",
                            plan.landlock == 0 ? "none" : sys::format("version {}", plan.landlock))};
        }
        if (!sys::try_status("/proc/thread-self/children")) {
            throw HostError{
                "isolation = \"process\" needs /proc, and a kernel built with CONFIG_PROC_CHILDREN"};
        }
        const std::string parent = plan.host_paths().temporary_folder;
        remove_abandoned(parent);
        folder_ = sys::format("{}/{}XXXXXX", parent, prefix);
        if (::mkdtemp(folder_.data()) == nullptr) {
            throw HostError{sys::format("cannot make a folder in {}: {}.\n  Set $TMPDIR to a writable one.",
                                        parent, sys::error_text(errno))};
        }
        lock_ = sys::open_path(folder_, O_RDONLY | O_DIRECTORY);
        sys::check(::flock(lock_.get(), LOCK_EX), "lock {}", folder_);
    }

    [[nodiscard]] std::uint64_t template_namespaces(protocol::CellKind /*kind*/) const override { return 0; }

    std::vector<sys::Fd> open_for_template(const protocol::Plan& /*plan*/) override { return {}; }

    void enter_template(protocol::CellKind kind, protocol::Plan& plan,
                        std::vector<sys::Fd> /*opened*/) override {
        const cell::PrivateFolder own{
            sys::join(folder_, kind == protocol::CellKind::python ? "python" : "native")};
        sys::try_remove_tree(own.path());
        own.create();
        own.relocate(plan.python.environment);
        const auto workspace = own.path() + layout::workspace;
        sys::check(::chdir(workspace.c_str()), "enter {}", workspace);
        sys::create_file("main.py", plan.python.script);
        cell::drop_all_privileges();
        cell::enter_signal_scope();
    }

    [[nodiscard]] int ending_signal() const override { return SIGTERM; }

    void prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                      std::vector<sys::Fd>& attachments) override {
        build.folder = folder_of(cell.id);
        add_folders(cell.spec, build, attachments);
    }

    void add_folders(const protocol::CellSpec& spec, protocol::Build& build,
                     std::vector<sys::Fd>& /*attachments*/) override {
        for (const auto& input : spec.inputs) build.inputs.push_back(input.from);
    }

    void clean_up_cell(protocol::CellId cell) override { sys::try_remove_tree(folder_of(cell)); }

private:
    [[nodiscard]] std::string folder_of(protocol::CellId cell) const {
        return sys::format("{}/{}", folder_, cell);
    }

    std::string folder_;
    sys::Fd lock_;
};

}  // namespace

std::unique_ptr<Level> process_level() {
    return std::make_unique<ProcessLevel>();
}

}  // namespace agentbox::levels
