#include "cell/init/processes.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {
namespace {

/// Reopens the same end as the program has, so the other end sees no new reader or writer.
std::uint64_t unread_in_pipe(int proc, const std::string& link) {
    const sys::Fd place{::openat(proc, link.c_str(), O_PATH | O_CLOEXEC)};
    const auto access = sys::try_status(link, proc);
    if (!place || !access || !S_ISFIFO(sys::status_of(place.get()).st_mode)) return 0;
    const int end = (access->st_mode & S_IRUSR) != 0 ? O_RDONLY : O_WRONLY;
    const sys::Fd pipe{
        ::openat(proc, sys::format("self/fd/{}", place.get()).c_str(), end | O_NONBLOCK | O_CLOEXEC)};
    int unread = 0;
    if (::ioctl(pipe.get(), FIONREAD, &unread) != 0) return 0;
    // One byte can take a whole page.
    return std::min<std::uint64_t>(unread * ::sysconf(_SC_PAGESIZE),
                                   std::max(::fcntl(pipe.get(), F_GETPIPE_SZ), 0));
}

/// Tries each thread, since the first may have exited, and then shows no descriptors.
std::vector<std::string> descriptors_of(int proc, const std::string& process) {
    for (const auto& thread : try_list_folder(proc, process + "/task")) {
        const auto folder = sys::format("{}/task/{}/fd/", process, thread);
        auto links = try_list_folder(proc, folder);
        for (auto& link : links) link.insert(0, folder);
        if (!links.empty()) return links;
    }
    return {};
}

}  // namespace

/// Parses from the last ")", since the program chooses the name before it.
ProcessStat::ProcessStat(int proc, const std::string& process) {
    const auto text = sys::try_read_file(process + "/stat", proc).value_or("");
    for (const auto field : sys::split(std::string_view{text}.substr(text.rfind(')') + 1), " ")) {
        if (numbers_.empty()) state_ = field.front();
        numbers_.push_back(sys::leading_number(field).value_or(0));
    }
}

std::uint64_t ProcessStat::number(std::size_t field) const {
    constexpr std::size_t first = 3;
    return field - first < numbers_.size() ? numbers_[field - first] : 0;
}

std::vector<std::string> try_list_folder(int proc, const std::string& folder) {
    try {
        return sys::list_folder(sys::open_at(proc, folder, O_RDONLY | O_DIRECTORY).get());
    } catch (const std::system_error&) {
        return {};
    }
}

std::vector<std::string> list_processes(int proc) {
    auto names = sys::list_folder(proc);
    std::erase_if(names, [](const auto& name) { return !sys::leading_number(name); });
    return names;
}

std::optional<std::vector<std::string>> list_init_and_descendants(int proc,
                                                                  std::optional<std::uint64_t> most_threads) {
    std::vector<std::string> found{std::to_string(::getpid())};
    std::uint64_t threads = 0;
    for (std::size_t next = 0; next < found.size(); ++next) {
        const auto folder = found[next] + "/task";
        for (const auto& thread : try_list_folder(proc, folder)) {
            if (most_threads && ++threads > *most_threads) return std::nullopt;
            const auto children =
                sys::try_read_file(sys::format("{}/{}/children", folder, thread), proc).value_or("");
            for (const auto child : sys::split(children, " ")) {
                if (std::ranges::count(found, child) == 0) found.emplace_back(child);
            }
        }
    }
    return found;
}

std::vector<std::string> processes_of_cell(const protocol::CellPlan& plan, int proc) {
    if (plan.has_own_pids()) return list_processes(proc);
    return list_init_and_descendants(proc, std::nullopt).value_or(std::vector<std::string>{});
}

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes) {
    std::uint64_t threads = 0;
    for (const auto& process : processes) threads += try_list_folder(proc, process + "/task").size();
    return threads;
}

OpenFiles measure_open_files(int proc, const std::vector<std::string>& processes) {
    OpenFiles files;
    std::set<std::pair<dev_t, ino_t>> seen;
    for (const auto& process : processes) {
        const bool is_init = process == std::to_string(::getpid());
        for (const auto& link : descriptors_of(proc, process)) {
            struct stat status{};
            if (::fstatat(proc, link.c_str(), &status, 0) != 0 ||
                (is_init && (!S_ISREG(status.st_mode) || (status.st_mode & S_ISVTX) == 0)) ||
                !seen.emplace(status.st_dev, status.st_ino).second)
                continue;
            if (S_ISSOCK(status.st_mode)) files.sockets.insert(status.st_ino);
            if (S_ISFIFO(status.st_mode)) files.pipes += unread_in_pipe(proc, link);
            if (!S_ISREG(status.st_mode) || status.st_nlink > 0) continue;
            const bool is_in_memory = sys::try_read_link(proc, link).value_or("").starts_with("/memfd:");
            (is_in_memory ? files.memory_files[status.st_ino] : files.deleted) += status.st_blocks * 512;
        }
    }
    return files;
}

StepTagCounter::StepTagCounter() : last_{std::uint64_t{1} << 62U} {
    rlimit own{};
    if (::getrlimit(RLIMIT_RSS, &own) == 0) last_ = std::min<std::uint64_t>(last_, own.rlim_cur);
}

std::vector<pid_t> find_tagged(const protocol::CellPlan& plan, int proc, StepTag tag, pid_t spared) {
    std::vector<pid_t> found;
    for (const auto& name : processes_of_cell(plan, proc)) {
        const pid_t process = std::stoi(name);
        rlimit value{};
        if (process != spared && ::prlimit(process, RLIMIT_RSS, nullptr, &value) == 0 &&
            StepTag{value.rlim_max} == tag)
            found.push_back(process);
    }
    return found;
}

bool kill_each(int proc, const std::vector<pid_t>& processes) {
    bool any_alive = false;
    for (const pid_t process : processes) {
        ::kill(process, SIGKILL);
        const char state = ProcessStat{proc, std::to_string(process)}.state();
        any_alive = any_alive || (state != 'Z' && state != 'X');
    }
    return any_alive;
}

bool holds_a_pipe(int proc, pid_t process) {
    return std::ranges::any_of(descriptors_of(proc, std::to_string(process)), [&](const std::string& link) {
        return sys::try_read_link(proc, link).value_or("").starts_with("pipe:");
    });
}

}  // namespace agentbox::cell
