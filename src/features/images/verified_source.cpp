#include "features/images/verified_source.hpp"

#include <ctime>

#include "base/crypto/crypto.hpp"
#include "base/sys/cache.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"

namespace agentbox::images {

// Where file times are coarse, a file that changed this recently could change again and keep its time.
constexpr std::time_t seconds_to_settle = 2;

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
            for (const auto& entry :
                 fs::recursive_directory_iterator{real, fs::directory_options::skip_permission_denied}) {
                if (!add(entry.path())) return;
            }
        }
    } catch (const fs::filesystem_error&) {
        return;  // Reading the image will report the error, if it matters.
    }
    entry_ = sys::cache_folder() / "image-sources" / state.finish();
}

std::optional<std::string> VerifiedSource::digest() const {
    return entry_ ? sys::try_read_link(AT_FDCWD, *entry_) : std::nullopt;
}

void VerifiedSource::record(const std::string& digest) const {
    if (!entry_) return;
    std::error_code ignored;
    std::filesystem::create_directory(entry_->parent_path(), ignored);
    if (this->digest() != digest) std::filesystem::remove(*entry_, ignored);
    std::filesystem::create_symlink(digest, *entry_, ignored);  // A link is made whole or not at all.
}

}  // namespace agentbox::images
