#pragma once

#include <memory>
#include <string>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::host {

/// The right to keep one spare under a tenant's quota. Every tool, Sandbox and process that serves the tenant
/// shares that quota, so their spares together would otherwise leave no room for a call.
///
/// It is a lock on one byte of a file in the tenant's cgroup, which the kernel frees if this process dies.
class QuotaSlot {
public:
    /// Returns null if all `count` are taken.
    static std::unique_ptr<QuotaSlot> try_take(const std::string& tenant_folder, std::size_t count);

    explicit QuotaSlot(sys::Fd locked) : file_{std::move(locked)} {}
    ~QuotaSlot();
    AGENTBOX_IMMOVABLE(QuotaSlot);

private:
    sys::Fd file_;
};

}  // namespace agentbox::host
