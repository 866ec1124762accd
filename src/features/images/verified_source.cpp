#include "features/images/verified_source.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <ctime>

#include "base/crypto/crypto.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "levels/cache.hpp"

namespace agentbox::images {
namespace {

// Where file times are coarse, a file that changed this recently could change again and keep its time.
constexpr std::time_t seconds_to_settle = 2;

}  // namespace

VerifiedSource::VerifiedSource(const std::filesystem::path& source) {
    namespace fs = std::filesystem;
    crypto::Sha256 state;
    // This uses ctime, which nobody can set, unlike mtime.
    const auto add = [&state, settled = std::time(nullptr) - seconds_to_settle](const fs::path& path) {
        struct stat status{};
        if (::lstat(path.c_str(), &status) != 0) return false;
        state.add(sys::format("{} {} {} {}.{}\n", status.st_dev, status.st_ino, status.st_size,
                              status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
        return status.st_ctim.tv_sec < settled;
    };
    try {
        const auto real = fs::canonical(source);
        if (!add(real)) return;
        if (fs::is_directory(real)) {
            for (const auto& entry : fs::recursive_directory_iterator{real}) {
                if (!add(entry.path())) return;
            }
        }
    } catch (const fs::filesystem_error&) {
        return;  // Reading the image will report the error, if it matters.
    }
    note_ = levels::cache_folder() / "image-sources" / state.finish();
}

std::optional<std::string> VerifiedSource::digest() const {
    return note_ ? sys::try_read_link(AT_FDCWD, *note_) : std::nullopt;
}

void VerifiedSource::note(const std::string& digest) const {
    if (!note_) return;
    std::error_code ignored;
    std::filesystem::create_directory(note_->parent_path(), ignored);
    std::filesystem::create_symlink(digest, *note_, ignored);  // A link is made whole or not at all.
}

}  // namespace agentbox::images
