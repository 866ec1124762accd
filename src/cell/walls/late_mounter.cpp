#include "cell/walls/late_mounter.hpp"

#include <sys/wait.h>

#include "base/sys/check.hpp"

namespace agentbox::cell {

LateMounter::LateMounter(const protocol::CellPlan& plan)
    : plan_{plan},
      child_{[this](sys::VforkChild& self) { mount_when_resumed(self); },
             sys::VforkChild::Descriptors::shared} {}

void LateMounter::mount_when_resumed(sys::VforkChild& self) {
    self.yield();
    try {
        if (mounts_->for_late_overlay) add_late_overlay(*late_, *mounts_);
        mount_inputs(plan_, *late_, *mounts_);
        failure_.reset();
    } catch (const std::exception& error) {
        failure_ = protocol::to_failure(error);
    }
}

void LateMounter::mount(const CellResources& late, Mounts& mounts) {
    late_ = &late;
    mounts_ = &mounts;
    child_.resume();
    sys::check(sys::retry([this] { return ::waitpid(child_.pid(), nullptr, 0); }),
               "wait for the inputs to be mounted");
    if (failure_) std::rethrow_exception(protocol::to_exception(*failure_));
}

}  // namespace agentbox::cell
