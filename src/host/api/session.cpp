#include <agentbox/session.hpp>

#include <sys/stat.h>

#include <sstream>

#include "base/sys/errors.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {
namespace {

using protocol::Action;

FileInfo::Type type_of(std::uint32_t mode) {
    using enum FileInfo::Type;
    if (S_ISREG(mode)) return file;
    if (S_ISDIR(mode)) return folder;
    return S_ISLNK(mode) ? link : other;
}

}  // namespace

Session::Session(std::shared_ptr<host::SessionImpl> impl) : impl_{std::move(impl)} {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

host::SessionImpl& Session::impl() const {
    if (!impl_) throw PolicyError{"this Session has been moved from"};
    return *impl_;
}

Result Session::run(Job job, const std::stop_token& stop) {
    if (!job.argv.empty()) throw PolicyError{"run takes source; use exec for an argument list"};
    return start(std::move(job)).wait(stop);
}

Result Session::exec(Job job, const std::stop_token& stop) {
    if (job.argv.empty()) throw PolicyError{"argv: the list is empty; name a program, or use run for source"};
    return start(std::move(job)).wait(stop);
}

Call Session::start(Job job) {
    return sys::as_host_error([&] { return impl().start(std::move(job)); });
}

Result Session::shell(Job job, const std::stop_token& stop) {
    return start_shell(std::move(job)).wait(stop);
}

Result Session::shell(std::string command, const std::stop_token& stop) {
    return shell(Job{.source = std::move(command)}, stop);
}

Call Session::start_shell(Job job) {
    return sys::as_host_error([&] { return impl().start_shell(std::move(job)); });
}

std::shared_ptr<Call> Session::spawn(Job job) {
    return sys::as_host_error([&] { return impl().spawn(std::move(job)); });
}

std::string Session::read_file(const std::string& path, ByteSize max_bytes) {
    return impl().run_file_operation(Action::read_file, path, {}, std::min(max_bytes, bounds::input));
}

void Session::write_file(const std::string& path, std::string bytes) {
    impl().run_file_operation(Action::write_file, path, std::move(bytes));
}

std::vector<FileInfo> Session::list_files(const std::string& path) {
    std::vector<FileInfo> files;
    std::istringstream rows{impl().run_file_operation(Action::list_folder, path)};
    FileInfo file;
    for (std::int64_t time = 0; rows >> file.mode >> file.size >> time && rows.get() == ' ' &&
                                std::getline(rows, file.name, '\0');) {
        file.type = type_of(file.mode);
        file.mode &= 07777U;
        file.modified = std::chrono::system_clock::time_point{std::chrono::nanoseconds{time}};
        files.push_back(file);
    }
    return files;
}

void Session::remove(const std::string& path, Recursive recursive) {
    impl().run_file_operation(recursive == Recursive::yes ? Action::remove_tree : Action::remove, path);
}

std::uint16_t Session::forward(std::uint16_t port, std::uint16_t host_port) {
    if (port == 0) throw PolicyError{"port: give from 1 to 65535"};
    return impl().forward(port, host_port);
}

void Session::tighten(const std::vector<NetworkRule>& allow) {
    impl().tighten(allow);
}

void Session::restrict_network(const std::optional<std::vector<NetworkRule>>& allow) {
    impl().restrict_network(allow);
}

Changes Session::changes() {
    return impl().changes();
}

Session Session::branch() {
    return prepare_branch().wait();
}

const std::vector<std::string>& Session::variables_lost() const {
    return impl().variables_lost();
}

void Session::refuse_in_tool(const char* action) const {
    impl().refuse_in_tool(action);
}

Checkpoint Session::checkpoint() {
    return sys::as_host_error([&] { return impl().checkpoint(); });
}

void Session::rollback(const Checkpoint& checkpoint) {
    sys::as_host_error([&] { impl().rollback(checkpoint); });
}

Result Session::close() {
    return impl().close();
}

bool Session::is_closed() const {
    return !impl_ || impl_->is_closed();
}

}  // namespace agentbox
