// agentbox-git: reads the ignore files and git objects that a cell has written, with libgit2. It never opens
// a repository, so it obeys no configuration of the cell's. base/protocol/git_messages.hpp has its messages.

#include <unistd.h>

#include <filesystem>

#include "base/crypto/crypto.hpp"
#include "base/protocol/git_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "helpers/git/confinement.hpp"
#include "helpers/git/ignore_matcher.hpp"
#include "helpers/git/object_check.hpp"

namespace agentbox::git {
namespace {

using Host = protocol::Channel<protocol::FromGitHelper, protocol::ToGitHelper>;
using std::chrono::seconds;

void match_ignores(Host& host, const protocol::MatchIgnores& job) {
    IgnoreMatcher matcher;
    matcher.add_file(read_user_excludes(job));
    confine({.cpu_time = seconds{30}, .memory = mebibytes(512)});
    while (const auto message = host.await()) {
        if (const auto* file = std::get_if<protocol::IgnoreFile>(&*message)) {
            matcher.add_file(file->text);
        } else {
            host.send(protocol::IgnoreAnswer{matcher.is_ignored(std::get<protocol::IgnoreQuery>(*message))});
        }
    }
}

/// Adds a folder of the host's objects, and those that it borrows from.
void add_object_folders(const std::filesystem::path& folder, int depth, std::vector<std::string>& folders) {
    constexpr int deepest = 5;  // As in git.
    if (folder.empty() || depth > deepest) return;
    folders.push_back(folder);
    const auto alternates = sys::try_read_file(folder / "info/alternates").value_or("");
    for (const auto line : sys::split(alternates, "\n"))
        add_object_folders(folder / line, depth + 1, folders);
}

/// The limits grow with the input, but not with what it unpacks to.
void copy_objects(Host& host, const protocol::CheckObjects& job) {
    Allowance allowance{.cpu_time = seconds{60 + (job.input_bytes / kibibytes(512).bytes)},
                        .memory = {gibibytes(1).bytes + (8 * job.input_bytes)},
                        .file_size = {mebibytes(64).bytes + (4 * job.input_bytes)},
                        .writable = job.scratch};
    add_object_folders(job.host_objects, 0, allowance.readable);
    if (job.id_size == protocol::sha256_size) crypto::sha256("");  // OpenSSL reads its configuration now.
    confine(allowance);
    check_objects(job, [&](const protocol::FromGitHelper& message) { host.send(message); });
    host.send(protocol::ObjectsChecked{});
}

void serve(Host& host) {
    sys::close_all_except({protocol::helper_socket});
    sys::check(::chdir("/"), "leave the host's folder");
    check_git(::git_libgit2_init());
    for (const auto level : {GIT_CONFIG_LEVEL_SYSTEM, GIT_CONFIG_LEVEL_XDG, GIT_CONFIG_LEVEL_GLOBAL})
        check_git(::git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, level, ""));
    const auto job = host.await();
    if (!job) return;
    if (const auto* ignores = std::get_if<protocol::MatchIgnores>(&*job))
        return match_ignores(host, *ignores);
    copy_objects(host, std::get<protocol::CheckObjects>(*job));
}

}  // namespace
}  // namespace agentbox::git

int main() {
    using namespace agentbox;
    git::Host host{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] { git::serve(host); });
}
