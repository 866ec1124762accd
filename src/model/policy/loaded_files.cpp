#include "model/policy/loaded_files.hpp"

#include <algorithm>
#include <atomic>

namespace agentbox::policy {
namespace {

struct LoadedFile {
    std::string path;
    const LoadedFile* older;
};

/// Lock-free, because a fork could inherit a held lock.
std::atomic<const LoadedFile*>& newest_loaded_file() {
    static std::atomic<const LoadedFile*> newest;
    return newest;
}

}  // namespace

void note_loaded_file(const std::filesystem::path& file) {
    namespace fs = std::filesystem;
    std::error_code error;
    for (const std::string path :
         {fs::canonical(fs::absolute(file, error).parent_path(), error) / file.filename(),
          fs::canonical(file, error)}) {
        if (!fs::is_regular_file(path, error) || std::ranges::count(loaded_files(), path) > 0) continue;
        auto* added = new LoadedFile{path, newest_loaded_file()};
        while (!newest_loaded_file().compare_exchange_weak(added->older, added)) {
        }
    }
}

std::vector<std::string> loaded_files() {
    std::vector<std::string> paths;
    for (const LoadedFile* each = newest_loaded_file(); each != nullptr; each = each->older)
        paths.push_back(each->path);
    return paths;
}

}  // namespace agentbox::policy
