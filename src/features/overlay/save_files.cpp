#include <algorithm>
#include <set>

#include <agentbox/result.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "features/overlay/file_writer.hpp"
#include "model/policy/checks.hpp"

namespace agentbox {
namespace {

using overlay::FileWriter;
using overlay::HostFile;

constexpr int folder_flags = O_PATH | O_DIRECTORY;

[[noreturn]] void refuse_to_save(const std::string& name, std::string_view why) {
    throw PolicyError{sys::format("cannot save {}: {}", sys::quoted(name), why)};
}

void check_folder_is_clear(int root, const std::string& folder, const std::string& name) {
    if (!sys::try_open_beneath(root, folder, folder_flags) && errno != ENOENT)
        refuse_to_save(name, "a link or a file is where its folder should be");
}

/// False if the file is there already, as after an attempt that was killed.
bool needs_writing(int root, FileWriter::File& file, Overwrite overwrite, bool is_masked) {
    check_folder_is_clear(root, sys::parent_of(file.path), file.path);
    const HostFile host{root, file.path, overlay::Mounts::enter};
    if (!host.status) return true;
    if (!S_ISREG(host.status->st_mode)) refuse_to_save(file.path, "a link or a folder has that name");
    // A script that was given to the cell was not executable there, but must stay executable on the host.
    file.mode |= host.status->st_mode & 0111U & (file.mode >> 2U);
    if (host.is(file.bytes, file.mode, false)) return false;
    if (overwrite == Overwrite::no)
        refuse_to_save(file.path, "it exists already; choose another folder, or ask to overwrite");
    if (is_masked) refuse_to_save(file.path, "part of it was masked, so it must not replace a file");
    return true;
}

}  // namespace

void Result::save_files(const std::filesystem::path& folder, Overwrite overwrite) const try {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    const sys::Fd root{::open(folder.c_str(), folder_flags | O_CLOEXEC)};
    if (!root) {
        throw PolicyError{sys::format("cannot save files in {}: {}", sys::quoted(folder.native()),
                                      error ? error.message() : sys::error_text(errno))};
    }
    const std::set<std::string_view> masked{files_masked.begin(), files_masked.end()};
    std::vector<FileWriter::File> all;
    std::vector<FileWriter::File> due;
    for (const auto& [name, bytes] : files) {
        const auto mode = file_modes.find(name);
        FileWriter::File file{policy::check_file_name(name), bytes,
                              mode == file_modes.end() ? 0666 : mode->second};
        all.push_back(file);
        if (needs_writing(root.get(), file, overwrite, masked.contains(name))) due.push_back(std::move(file));
    }
    for (const auto& [name, mode] : folders)
        check_folder_is_clear(root.get(), policy::check_file_name(name), name);

    FileWriter writer{root.get(), FileWriter::staging_name_for(all), std::move(due), folders,
                      FileWriter::Owner::caller};
    writer.stage(false);
    for (const auto& [name, mode] : folders) {
        if (overwrite == Overwrite::yes) writer.narrow_folder(policy::check_file_name(name), mode);
        writer.make_folder(policy::check_file_name(name));
    }
    for (std::size_t number = 0; const auto& file : writer.files()) {
        const bool replaces = overwrite == Overwrite::yes && sys::try_status(file.path, root.get());
        writer.place(number++, replaces);
    }
    writer.transaction().commit();
} catch (const std::system_error& failure) {
    throw HostError{sys::format("nothing was saved in {}: {}", sys::quoted(folder.native()), failure.what())};
}

}  // namespace agentbox
