#include "host/local/overlay_caches.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace agentbox::host {

void OverlayCaches::drop(std::size_t folder) {
    constexpr unsigned reconfigure = 7;  // FSCONFIG_CMD_RECONFIGURE
    if (init_.fd() >= 0) {
        const auto message = init_.await().value_or(protocol::OverlayContexts{});
        while (contexts_.size() < message.count) contexts_.push_back(init_.take_descriptor());
        init_.release();
    }
    if (folder < contexts_.size())
        ::syscall(SYS_fsconfig, contexts_[folder].get(), reconfigure, nullptr, nullptr, 0);
}

}  // namespace agentbox::host
