// Copies a session's files and state to a new one. The host only carries bytes that the cells have packed.

#include <unistd.h>

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/contents.hpp"
#include "host/local/file_inbox.hpp"
#include "host/planning/interpreter_source.hpp"
#include "host/planning/planner.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox::host {
namespace {

constexpr auto time_for_variables = std::chrono::minutes{5};

/// What a cell has packed. It may be larger than memory, so it waits in a file that has no name.
class Spool {
public:
    /// `limit` is that of the cell's which bounds what is packed.
    Spool(const std::string& folder, std::optional<ByteSize> limit)
        : room_{limit.value_or(gibibytes(1024)).bytes * 2},
          file_{sys::open_path(folder, O_TMPFILE | O_RDWR, 0600)} {}

    [[nodiscard]] trees::Output input() {
        return [this](std::string_view bytes) {
            if (bytes.size() > room_) throw PolicyError{"cannot branch: the cell sent more than it can hold"};
            room_ -= bytes.size();
            sys::write_all(file_.get(), bytes);
        };
    }

    void replay(const trees::Output& output) const {
        sys::check(::lseek(file_.get(), 0, SEEK_SET), "read what a branch is to get");
        for (std::string piece; !(piece = sys::read_all(file_.get(), protocol::chunk_size)).empty();)
            output(piece);
    }

private:
    std::uint64_t room_;
    sys::Fd file_;
};

/// variables.py prints lists of names, each after an empty line. The last list counts.
std::vector<std::string> last_names_in(std::string_view printed) {
    const auto start = printed.rfind("\n\n");
    std::vector<std::string> names;
    for (const auto name : sys::split(printed.substr(start == std::string_view::npos ? 0 : start), "\n"))
        names.push_back(sys::escape_controls(name));
    return names;
}

void add_for_branch(const std::string& place, overlay::Tree tree, Nodes& nodes) {
    auto& [entries, omitted] = tree;
    for (const auto& [name, reason] : omitted) {
        if (reason != not_a_regular_file)
            throw PolicyError{sys::format("cannot branch: {} cannot be copied: {}",
                                          sys::quoted(sys::join(place, name)), reason)};
    }
    for (auto& [name, entry] : entries) {
        entry.node.modified = entry.node.modified.value_or(0);
        nodes.emplace(sys::join(place, name), std::move(entry));
    }
}

bool has_installed_packages(const Nodes& nodes) {
    return std::ranges::any_of(nodes, [](const auto& node) {
        const std::string& path = node.first;
        return sys::is_within(path, layout::session_venv) &&
               (path.ends_with(".dist-info") || path.ends_with(".egg-info") || path.ends_with(".egg-link"));
    });
}

}  // namespace

Nodes SessionImpl::files_for_branch() {
    Nodes nodes;
    // An image's root has the other places, and is copied whole.
    std::set<std::string> places{layout::shared_memory};
    if (!has_image_root()) places.insert(layout::scratch.begin(), layout::scratch.end());
    if (baseline() != nullptr) places.insert(workspace());
    for (const auto& place : places) add_for_branch(place, collect(place, true), nodes);
    return nodes;
}

SessionImpl::CopyToBranch SessionImpl::root_for_branch() {
    if (!has_image_root()) return {};
    const auto folder = sys::cache_folder();
    sys::make_cache_folder(folder);
    const auto spool = std::make_shared<Spool>(folder, local_planner("branch").policy().limits.disk);
    read_tree({protocol::Action::pack_changes, kibibytes(4), true}, {"/"}, spool->input());
    // It is in no layer. The lines for linked cells must not go to one that is not linked.
    const auto use_hosts = [](SessionImpl& session, protocol::Action action, std::string input) {
        return session.run_step({.argv = {"/etc/hosts"}, .input = std::move(input), .user = "0"},
                                FileOperation{action, mebibytes(1), true}, name_of(action));
    };
    const auto& plan = local_planner("branch").plan().cell;
    const bool has_own_hosts = plan.has_writable_root() && plan.grants_root() && !is_linked_;
    const Result read = has_own_hosts ? use_hosts(*this, protocol::Action::read_file, {}) : Result{};
    return
        [spool, use_hosts, hosts = read.ok() ? std::optional{read.out} : std::nullopt](SessionImpl& branch) {
            if (hosts) use_hosts(branch, protocol::Action::write_file, *hosts).check();
            branch.write_tree(protocol::Action::unpack_changes, "/",
                              [&](const trees::Output& output) { spool->replay(output); });
        };
}

SessionImpl::CopyToBranch SessionImpl::shell_for_branch() {
    if (!has_used_shell_) return {};
    auto state = run_state_operation({protocol::Action::read_shell}, {}).out;
    return [state = std::move(state)](SessionImpl& branch) {
        branch.has_used_shell_ = true;
        branch.run_state_operation({protocol::Action::write_shell, state}, {});
    };
}

/// If either interpreter runs out of time or memory, the variables that have not arrived are lost.
SessionImpl::CopyToBranch SessionImpl::variables_for_branch() {
    if (!has_used_interpreter_) return {};
    const auto spool = std::make_shared<Spool>(overlay::folder_for_large_files(),
                                               local_planner("branch").policy().limits.memory);
    Submission step = prepare({.timeout = time_for_variables, .on_stdout = spool->input()},
                              CopyVariables{true}, RecordLabel{"branch_variables"});
    step.limit = state_->interpreter;
    const Result packed = submit(std::move(step)).call.wait();
    state_->throw_if_closed();
    if (packed.out.empty())
        throw PolicyError{sys::format("cannot branch: the interpreter could not list its variables; it {}",
                                      packed.summary())};
    return [spool](SessionImpl& branch) {
        branch.has_used_interpreter_ = true;
        Call call = branch
                        .submit(branch.prepare({.timeout = time_for_variables, .keep_input_open = true},
                                               CopyVariables{}, RecordLabel{"branch_variables"}))
                        .call;
        spool->replay([&](std::string_view bytes) { call.write(bytes); });
        call.close_input();
        const Result unpacked = call.wait();
        branch.state_->throw_if_closed();
        if (unpacked.out.empty())
            throw PolicyError{sys::format("cannot branch: the new interpreter {}", unpacked.summary())};
        branch.variables_lost_ = last_names_in(unpacked.out);
    };
}

std::unique_ptr<SessionImpl> SessionImpl::branch() {
    refuse_in_tool("branch");
    const bool is_copied = state_->copies_itself_to_branches();
    const bool has_ended = baseline() != nullptr && state_->returns_files() && dispatcher_->in_own_process();
    const bool is_read = !is_copied && !has_ended;
    // First, since this waits for a running step, whose files then go with its variables.
    const auto copy_variables = is_read ? variables_for_branch() : CopyToBranch{};
    const auto copy_shell = is_read ? shell_for_branch() : CopyToBranch{};
    auto files = std::make_shared<Nodes>(is_read ? files_for_branch() : Nodes{});
    if (has_ended) {
        await_end();
        add_for_branch(workspace(), *state_->final_tree, *files);
    }
    const auto copy_root = is_read ? root_for_branch() : CopyToBranch{};
    const bool must_move_venv =
        has_installed_packages(*files) && !local_planner("branch").plan().cell.has_own_mounts();
    auto other = std::make_unique<SessionImpl>(dispatcher_, options_, this);
    const std::scoped_lock lock{credentials_mutex_, tightenings_mutex_};
    other->credentials_ = credentials_;
    other->copy_from_trunk_ = [=, tightenings = tightenings_, restriction = restriction_,
                               trunk_id = own_.id](SessionImpl& branch) {
        if (is_copied) {
            branch.tightenings_ = tightenings;
            branch.variables_lost_ = last_names_in(
                branch.submit(branch.prepare({}, CopyVariables{}, std::nullopt)).call.wait().out);
        } else {
            if (restriction) branch.restrict_network(restriction);
            for (const auto& rules : tightenings) branch.tighten(rules);
        }
        if (copy_root) copy_root(branch);
        branch.run_step({.argv = {trunk_id}}, PutFiles{std::move(*files)}, "branch").check();
        // The code may have broken its virtualenv, which is no reason to refuse it a branch.
        if (must_move_venv)
            branch.run_step({.argv = {sys::join(layout::session_venv, "bin/python3"), "-I", "-S", "-c",
                                      python_helper("venv_move.py"), layout::session_venv}},
                            RunCode{}, "branch");
        if (copy_shell) copy_shell(branch);
        if (copy_variables) copy_variables(branch);
    };
    return other;
}

}  // namespace agentbox::host
