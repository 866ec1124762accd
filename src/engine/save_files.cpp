#include <unistd.h>

#include <random>

#include <agentbox/result.hpp>

#include "policy/checks.hpp"
#include "policy/wording.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox {
namespace {

constexpr int folder_flags = O_PATH | O_DIRECTORY;

void check_way_is_clear(int root, const std::string& name, Overwrite overwrite) {
    const auto refuse = [&](std::string_view why) {
        throw PolicyError{sys::format("cannot save {}: {}", policy::quoted(name), why)};
    };
    const sys::Fd folder = sys::try_open_beneath(root, sys::parent_of(name), folder_flags);
    if (!folder && errno != ENOENT) refuse("a link or a file is where its folder should be");
    const auto existing = folder ? sys::try_status(sys::name_of(name), folder.get()) : std::nullopt;
    if (!existing) return;
    if (!S_ISREG(existing->st_mode)) refuse("a link or a folder has that name");
    if (overwrite == Overwrite::no) refuse("it exists already; choose another folder, or ask to overwrite");
}

/// A file that is replaced is never left half written, and its other hard links keep what they had.
void save(int root, const std::string& name, std::string_view bytes, Overwrite overwrite) {
    const sys::Fd folder = sys::make_folders_beneath(root, sys::parent_of(name));
    const auto final_name = sys::name_of(name);
    const auto replaced =
        overwrite == Overwrite::yes ? sys::try_status(final_name, folder.get()) : std::nullopt;
    const auto written = replaced ? sys::format(".agentbox-{:08x}", std::random_device{}()) : final_name;
    const sys::Fd file =
        sys::open_at(folder.get(), written, O_WRONLY | O_CREAT | O_EXCL, replaced ? 0600 : 0666);
    try {
        sys::write_all(file.get(), bytes);
        if (!replaced) return;
        sys::check(::fchmod(file.get(), replaced->st_mode & 0777), "keep its permissions");
        sys::check(::renameat(folder.get(), written.c_str(), folder.get(), final_name.c_str()), "replace it");
    } catch (const std::system_error&) {
        ::unlinkat(folder.get(), written.c_str(), 0);
        throw;
    }
}

}  // namespace

void Result::save_files(const std::filesystem::path& folder, Overwrite overwrite) const {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    const sys::Fd root{::open(folder.c_str(), folder_flags | O_CLOEXEC)};
    if (!root) {
        throw PolicyError{sys::format("cannot save files in {}: {}", policy::quoted(folder.native()),
                                      error ? error.message() : sys::error_text(errno))};
    }
    for (const auto& file : files)
        check_way_is_clear(root.get(), policy::check_file_name(file.first), overwrite);
    for (const auto& [name, bytes] : files) {
        try {
            save(root.get(), policy::check_file_name(name), bytes, overwrite);
        } catch (const std::system_error& failure) {
            throw HostError{
                sys::format("cannot save {}: {}", policy::quoted(name), failure.code().message())};
        }
    }
}

}  // namespace agentbox
