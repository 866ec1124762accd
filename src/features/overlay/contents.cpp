#include "features/overlay/contents.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include <agentbox/units.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/process.hpp"

namespace agentbox::overlay {

std::string folder_for_large_files() {
    for (std::string folder : {sys::host_variable("TMPDIR"), std::string{"/var/tmp"}}) {
        if (folder.starts_with('/') && ::access(folder.c_str(), W_OK | X_OK) == 0) return folder;
    }
    return "/tmp";
}

SpillFile::SpillFile()
    : file_{::open(folder_for_large_files().c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600)} {}

SpillFile::~SpillFile() {
    if (mapping_ != nullptr) ::munmap(mapping_, used_);
}

std::optional<std::uint64_t> SpillFile::try_reserve(std::uint64_t size) {
    if (!file_) return std::nullopt;
    if (used_ + size <= allocated_) return used_;
    const auto more = std::max(size, mebibytes(16).bytes);
    rlimit limit{};  // Passing it would send the host a fatal signal.
    if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || used_ + more > limit.rlim_cur) return std::nullopt;
    if (::posix_fallocate(file_.get(), static_cast<off_t>(used_), static_cast<off_t>(more)) != 0) {
        static_cast<void>(::ftruncate(file_.get(), static_cast<off_t>(allocated_)) == 0);
        return std::nullopt;
    }
    allocated_ = used_ + more;
    return used_;
}

void SpillFile::append(std::string_view bytes) {
    sys::write_all(file_.get(), bytes);
    used_ += bytes.size();
}

std::string_view SpillFile::view(std::uint64_t offset, std::uint64_t size) {
    if (mapping_ == nullptr) {
        void* const mapping = ::mmap(nullptr, used_, PROT_READ, MAP_SHARED, file_.get(), 0);
        if (mapping == MAP_FAILED) sys::throw_failure(errno, "map a cell's files");
        mapping_ = mapping;
        file_.close();
    }
    return std::string_view{static_cast<const char*>(mapping_), used_}.substr(offset, size);
}

}  // namespace agentbox::overlay
