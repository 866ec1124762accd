#include "cell/session/file_operations.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/replacement_file.hpp"
#include "base/sys/staging.hpp"
#include "base/sys/tree.hpp"
#include "cell/session/restoring.hpp"

namespace agentbox::cell::session {
namespace {

using protocol::Action;

void copy(int from, int to, std::uint64_t most) {
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    while (const auto count =
               static_cast<std::size_t>(sys::check(::read(from, buffer.data(), buffer.size()), "read"))) {
        if (count >= most) throw std::system_error{EFBIG, std::generic_category()};
        most -= count;
        sys::write_all(to, {buffer.data(), count});
    }
}

void list(const std::string& path) {
    const sys::Fd folder = sys::open_path(path, O_RDONLY | O_DIRECTORY);
    std::string rows;
    for (const auto& name : sys::list_folder(folder.get())) {
        if (const auto status = sys::try_status(name, folder.get()))
            rows += sys::format("{} {} {} {}", status->st_mode, status->st_size,
                                std::max(sys::nanoseconds_of(status->st_mtim), 0L), name) +
                    '\0';
    }
    sys::write_all(STDOUT_FILENO, rows);
}

void write_whole(const std::string& path) {
    std::vector<std::string> new_folders;
    for (auto folder = sys::parent_of(path); folder != "." && !sys::try_status(folder);
         folder = sys::parent_of(folder))
        new_folders.push_back(folder);
    try {
        sys::make_folders(sys::parent_of(path));
        sys::ReplacementFile file{path, 0666, O_NONBLOCK};
        copy(STDIN_FILENO, file.fd(), protocol::unlimited);
        file.commit();
    } catch (const std::system_error&) {
        for (const auto& folder : new_folders) {
            if (sys::try_status(folder)) ::rmdir(folder.c_str());
        }
        throw;
    }
}

void perform(const protocol::Start& start) {
    const std::string& path = start.argv.front();
    constexpr int without_waiting = O_NONBLOCK | O_NOCTTY;
    if (start.action == Action::read_file) {
        copy(sys::open_path(path, O_RDONLY | without_waiting).get(), STDOUT_FILENO, start.most_stdout);
    } else if (start.action == Action::write_file) {
        write_whole(path);
    } else if (start.action == Action::finish_restore) {
        sys::write_all(STDOUT_FILENO, finish_restore(path));
    } else if (start.action == Action::list_folder) {
        list(path);
    } else if (start.action == Action::remove || !sys::try_status(path)) {
        sys::check(::remove(path.c_str()), "remove");
    } else if (!path.starts_with(sys::staging_prefix) || !sys::try_remove_tree(path)) {
        std::filesystem::remove_all(path);
    }
}

}  // namespace

void run_errand(Worker& worker) {
    const auto start = worker.await_start();
    worker.detach();
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    try {
        perform(start);
    } catch (const std::system_error& error) {
        if (start.action == Action::finish_restore) sys::write_all(STDERR_FILENO, error.what());
        ::_exit(error.code().value());
    }
    ::_exit(0);
}

}  // namespace agentbox::cell::session
