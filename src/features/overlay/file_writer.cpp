#include "features/overlay/file_writer.hpp"

#include <unistd.h>

#include <set>

#include <boost/container_hash/hash.hpp>

#include <agentbox/result.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/replacement_file.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::overlay {

std::string FileWriter::staging_name_for(const std::vector<File>& files) {
    std::size_t hash = 0;
    for (const auto& file : files) {
        for (const auto text : {std::string_view{file.path}, file.bytes})
            boost::hash_combine(hash, std::hash<std::string_view>{}(text));
    }
    return sys::format("{}{:016x}", sys::staging_prefix, hash);
}

FileWriter::FileWriter(int top, std::string staging_name, std::vector<File> files,
                       const std::map<std::string, std::uint32_t>& folder_modes, Owner owner)
    : top_{top},
      files_{std::move(files)},
      folder_modes_{folder_modes},
      owner_{owner},
      transaction_{top, std::move(staging_name)} {}

/// If chown is refused, the file stays the caller's, as after any other edit.
void FileWriter::give_to_owner(int folder, const std::string& name, const struct stat& like) const {
    if (owner_ == Owner::caller) return;
    static_cast<void>(
        ::fchownat(folder, name.c_str(), like.st_uid, like.st_gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0);
}

void FileWriter::stage(bool flushes_all) {
    const auto top_status = sys::status_of(top_);
    for (const auto& [path, bytes, mode, is_link] : files_) {
        const auto& [folder, name] = slots_.emplace_back(transaction_.slot_for(path));
        if (is_link) {
            sys::check(::symlinkat(std::string{bytes}.c_str(), folder, name.c_str()), "make {}", path);
            give_to_owner(folder, name, top_status);
            continue;
        }
        const HostFile old{top_, path, Mounts::enter};
        const bool replaces = old.status && S_ISREG(old.status->st_mode);
        const sys::Fd file{::openat(folder, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                    (mode & 0777U) | S_IRUSR)};
        try {
            sys::write_all(sys::check(file.get(), "open"), bytes);
            if (replaces || flushes_all) sys::check(::fsync(file.get()), "flush");
        } catch (const std::system_error& error) {
            sys::throw_failure(error.code().value(), "write " + path);
        }
        if (replaces) {
            sys::inherit_access(file.get(), old.parent.get(), old.name,
                                permissions_after(old.status->st_mode, mode));
        } else {
            give_to_owner(folder, name, top_status);
        }
    }
}

std::optional<sys::FileTransaction::Slot> FileWriter::place(std::size_t number, bool replaces) {
    const auto& path = files_.at(number).path;
    if (replaces) return transaction_.replace_file(slots_.at(number), path);
    make_folder(sys::parent_of(path));
    transaction_.add_file(slots_.at(number), path);
    return std::nullopt;
}

void FileWriter::make_folder(const std::string& path) {
    if (path == "." || sys::try_open_beneath(top_, path, O_PATH | O_DIRECTORY)) return;
    const auto parent = sys::parent_of(path);
    make_folder(parent);
    const auto mode = folder_modes_.find(path);
    const sys::Fd folder =
        transaction_.add_folder(path, mode == folder_modes_.end() ? 0777U : (mode->second & 0777U) | S_IRWXU);
    if (const auto like = sys::try_status(parent, top_)) give_to_owner(folder.get(), "", *like);
}

void FileWriter::narrow_folder(const std::string& path, std::uint32_t mode) {
    const HostFile host{top_, path, Mounts::enter};
    if (const auto narrower = host.narrower_folder_mode(mode)) transaction_.set_folder_mode(path, *narrower);
}

}  // namespace agentbox::overlay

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
