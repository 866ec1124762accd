// The forms of a session's functions that do not block.

#include <agentbox/session.hpp>

#include "base/sys/errors.hpp"
#include "host/session/session_opening.hpp"

namespace agentbox {
namespace {

/// The session outlives the work, since it finishes its queue before it goes.
template <class Function, class... Arguments>
auto start_in_turn(host::SessionImpl& session, Function function, Arguments... arguments) {
    return session.queue().start([&session, function, ... arguments = std::move(arguments)]() mutable {
        Session view = detail::SessionAccess::view_of(session);
        return (view.*function)(std::move(arguments)...);
    });
}

}  // namespace

Pending<std::string> Session::start_read_file(std::string path, ByteSize max_bytes) {
    return start_in_turn(impl(), &Session::read_file, std::move(path), max_bytes);
}

Pending<void> Session::start_write_file(std::string path, std::string bytes) {
    return start_in_turn(impl(), &Session::write_file, std::move(path), std::move(bytes));
}

Pending<std::vector<FileInfo>> Session::start_list_files(std::string path) {
    return start_in_turn(impl(), &Session::list_files, std::move(path));
}

Pending<void> Session::start_remove(std::string path, Recursive recursive) {
    return start_in_turn(impl(), &Session::remove, std::move(path), recursive);
}

Pending<void> Session::start_upload(std::filesystem::path from, std::string to, std::string user) {
    return start_in_turn(impl(), &Session::upload, std::move(from), std::move(to), std::move(user));
}

Pending<std::vector<std::string>> Session::start_download(std::string from, std::filesystem::path to,
                                                          std::string user) {
    return start_in_turn(impl(), &Session::download, std::move(from), std::move(to), std::move(user));
}

Pending<void> Session::start_save(std::filesystem::path archive, AllowMasked allow_masked) {
    return start_in_turn(impl(), &Session::save, std::move(archive), allow_masked);
}

Pending<void> Session::start_restore(std::filesystem::path archive) {
    return start_in_turn(impl(), &Session::restore, std::move(archive));
}

Pending<std::string> Session::start_snapshot(std::string name) {
    return start_in_turn(impl(), &Session::snapshot, std::move(name));
}

Pending<Changes> Session::start_changes() {
    return start_in_turn(impl(), &Session::changes);
}

Pending<Checkpoint> Session::start_checkpoint() {
    return start_in_turn(impl(), &Session::checkpoint);
}

Pending<void> Session::start_rollback(Checkpoint checkpoint) {
    return start_in_turn(impl(), &Session::rollback, std::move(checkpoint));
}

Pending<Result> Session::start_close() {
    return start_in_turn(impl(), &Session::close);
}

PendingSession Session::start_branch() {
    return PendingSession{
        host::SessionOpening::start(impl().queue(), [trunk = &impl()] { return trunk->branch(); })};
}

PendingSession Session::prepare_branch() {
    return PendingSession{
        std::make_shared<host::SessionOpening>(sys::as_host_error([&] { return impl().branch(); }))};
}

PendingSession::PendingSession(std::shared_ptr<host::SessionOpening> opening)
    : opening_{std::move(opening)} {}
PendingSession::PendingSession(PendingSession&&) noexcept = default;
PendingSession& PendingSession::operator=(PendingSession&&) noexcept = default;
PendingSession::~PendingSession() = default;

host::SessionOpening& PendingSession::opening() const {
    if (!opening_) throw PolicyError{"this PendingSession has handed over its session, or been moved from"};
    return *opening_;
}

Session PendingSession::wait() {
    Session session{opening().take()};
    opening_.reset();
    return session;
}

bool PendingSession::wait_for(Duration time) {
    return opening().wait_for(time);
}

void PendingSession::cancel() {
    if (opening_) opening_->cancel();
}

void PendingSession::on_progress(std::function<void()> wake) {
    opening().on_progress(std::move(wake));
}

}  // namespace agentbox
