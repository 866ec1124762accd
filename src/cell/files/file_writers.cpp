#include "cell/files/file_writers.hpp"

#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

void add_written_paths(int proc, const std::string& process, std::set<std::string>& paths) {
    const auto descriptors = process + "/fd/";
    for (const auto& number : try_list_folder(proc, descriptors)) {
        const auto link = sys::try_status(descriptors + number, proc);  // Its mode is that of the opening.
        if (link && (link->st_mode & S_IWUSR) != 0)
            paths.insert(sys::try_read_link(proc, descriptors + number).value_or(""));
    }
    const auto maps = sys::try_read_file(process + "/maps", proc).value_or("");
    for (const auto line : sys::split(maps, "\n")) {
        const auto path = line.find('/');
        if (line.substr(line.find(' ') + 1).starts_with("rw-s") && path != std::string_view::npos)
            paths.emplace(line.substr(path));
    }
}

}  // namespace

bool FileWriters::is_being_written(const std::string& path) {
    if (!paths_) {
        paths_.emplace();
        for (const auto& process : list_processes(proc_)) {
            if (process != "1") add_written_paths(proc_, process, *paths_);
        }
    }
    return paths_->contains(path);
}

}  // namespace agentbox::cell
