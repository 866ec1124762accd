#include "host/local/quota_slot.hpp"

#include <fcntl.h>

#include "base/sys/path.hpp"

namespace agentbox::host {
namespace {

bool try_set_lock(int file, short type, off_t first, off_t length) {
    struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = length};
    return ::fcntl(file, F_OFD_SETLK, &range) == 0;
}

}  // namespace

std::unique_ptr<QuotaSlot> QuotaSlot::try_take(const std::string& tenant_folder, std::size_t count) {
    // A write lock needs a file that is open for writing. Nothing is written to it.
    const sys::Fd opened{::open(sys::join(tenant_folder, "cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC)};
    for (std::size_t slot = 0; opened && slot < count; ++slot) {
        if (try_set_lock(opened.get(), F_WRLCK, static_cast<off_t>(slot), 1))
            return std::make_unique<QuotaSlot>(sys::duplicate(opened.get()));
    }
    return nullptr;
}

/// Closing would not do, while a fork of the host holds a copy.
QuotaSlot::~QuotaSlot() {
    try_set_lock(file_.get(), F_UNLCK, 0, 0);
}

}  // namespace agentbox::host
