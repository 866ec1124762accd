#include "host/session/session_state.hpp"

#include "base/sys/format.hpp"

namespace agentbox::host {
namespace {

/// Empty if the session was closed in the ordinary way.
std::string cause_of(const Ending& ending) try {
    if (const auto* error = std::get_if<std::exception_ptr>(&ending)) std::rethrow_exception(*error);
    const auto& result = std::get<Result>(ending);
    return result.ok() || result.outcome == Outcome::cancelled ? "" : "it " + result.summary();
} catch (const std::exception& error) {
    return error.what();
}

}  // namespace

const char* name_of(protocol::Action operation) {
    switch (operation) {
        case protocol::Action::checkpoint:
            return "checkpoint";
        case protocol::Action::rollback:
            return "rollback";
        case protocol::Action::drop_checkpoints:
            return "drop_checkpoints";
        case protocol::Action::read_file:
            return "read_file";
        case protocol::Action::write_file:
            return "write_file";
        case protocol::Action::list_folder:
            return "list_files";
        case protocol::Action::finish_restore:
            return "finish_restore";
        case protocol::Action::pack_tree:
            return "download";
        case protocol::Action::unpack_tree:
            return "upload";
        case protocol::Action::pack_changes:
            return "snapshot";
        case protocol::Action::unpack_changes:
            return "branch_root";
        default:
            return "remove";
    }
}

void SessionState::mark_closed(const Ending& ending, std::string cause) {
    const auto* result = std::get_if<Result>(&ending);
    if (result == nullptr || cause.empty()) cause = cause_of(ending);
    auto why = sys::format("this session is closed{}; open another", cause.empty() ? "" : " (" + cause + ")");
    if (result == nullptr) returns_files_ = false;
    if (returns_files_ && baseline) {
        why += ". Its changes are kept, and changes() returns them";
    } else if (result != nullptr && !result->files.empty()) {
        why += ". Its files are kept, in the result of close()";
    }
    const std::lock_guard lock{mutex_};
    if (why_closed_.empty()) why_closed_ = why;
}

bool SessionState::is_closed() const {
    const std::lock_guard lock{mutex_};
    return !why_closed_.empty();
}

void SessionState::throw_if_closed() const {
    const std::lock_guard lock{mutex_};
    if (!why_closed_.empty()) throw PolicyError{why_closed_};
}

}  // namespace agentbox::host
