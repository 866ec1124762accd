#include "cell/files/open_names.hpp"

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

bool is_open_by_removed_name(int descriptors, const std::string& number, const std::string& path) {
    struct stat file{};
    return path.ends_with(" (deleted)") && ::fstatat(descriptors, number.c_str(), &file, 0) == 0 &&
           S_ISREG(file.st_mode) && file.st_nlink > 0;
}

bool try_add_names(int descriptors, std::set<std::string>& names) {
    for (const auto& number : try_list_folder(descriptors, ".")) {
        const auto path = sys::try_read_link(descriptors, number);
        if (path ? is_open_by_removed_name(descriptors, number, *path) : errno != ENOENT) return false;
        if (path) names.insert(sys::name_of(*path));
    }
    return true;
}

/// Threads share their descriptors, but one that has exited shows none.
bool try_add_names_of_process(int proc, const std::string& process, std::set<std::string>& names) {
    for (const auto& thread : try_list_folder(proc, process + "/task")) {
        const auto task = sys::format("{}/task/{}", process, thread);
        if (const char state = ProcessStat{proc, task}.state(); state == 'Z' || state == 'X') continue;
        const sys::Fd descriptors = sys::try_open_beneath(proc, task + "/fd", O_RDONLY | O_DIRECTORY);
        if (descriptors) return try_add_names(descriptors.get(), names);
        if (errno != ENOENT) return false;
    }
    return true;
}

}  // namespace

std::optional<std::set<std::string>> try_list_open_names(int proc) {
    std::set<std::string> names;
    for (const auto& process : list_processes(proc)) {
        if (process != "1" && !try_add_names_of_process(proc, process, names)) return std::nullopt;
    }
    return names;
}

}  // namespace agentbox::cell
