#include "levels/microvm/thrash_guard.hpp"

#include <algorithm>
#include <utility>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

constexpr std::uint64_t least_for_files = std::uint64_t{8} << 20U;
constexpr std::uint64_t most_refetched_pages = 256;

std::string read(const std::string& group, const char* name) {
    return sys::try_read_file(sys::join(group, name)).value_or("");
}

}  // namespace

ThrashGuard::ThrashGuard(std::string group)
    : group_{std::move(group)}, limit_{sys::leading_number(read(group_, "memory.max")).value_or(0)} {}

void ThrashGuard::check() {
    const auto statistics = read(group_, "memory.stat");
    const auto figure = [&](const char* key) { return sys::keyed_number(statistics, key).value_or(0); };
    const auto refetched = figure("workingset_refault_file");
    const bool thrashes = refetched - std::exchange(refetched_, refetched) > most_refetched_pages;
    const auto held = figure("anon") + figure("shmem");
    if (!thrashes || held + figure("kernel") + std::min(least_for_files, limit_ / 4) < limit_) return;
    // A limit below what cannot be dropped makes the kernel choose, kill and count as it always does.
    for (const auto limit : {held - (held / 16), limit_})
        sys::try_write_setting(AT_FDCWD, sys::join(group_, "memory.max"), std::to_string(limit));
}

}  // namespace agentbox::levels
