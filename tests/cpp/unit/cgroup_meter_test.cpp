#include "catch.hpp"
#include "levels/cgroups/meter.hpp"
#include "scratch_folder.hpp"

TEST_CASE("a kill for memory is put down to the right limit, even if cgroup v1 counts no failure") {
    using agentbox::cgroups::LimitOwner;
    const ScratchFolder scratch;
    const auto set = [&](const std::string& group, int failures, int peak) {
        scratch.write(group + "/memory.memsw.failcnt", std::to_string(failures));
        scratch.write(group + "/memory.memsw.max_usage_in_bytes", std::to_string(peak));
        scratch.write(group + "/memory.memsw.limit_in_bytes", "8388608");
    };
    set("cell", 0, 4194304);
    set("tenant", 0, 4194304);
    const agentbox::cgroups::Counters counters{{.mechanism = agentbox::protocol::LimitMechanism::cgroup_v1,
                                                .memory_folder = scratch / "cell",
                                                .tenant_folder = scratch / "tenant"}};
    CHECK(counters.memory_limit_owner({}) == LimitOwner::host);

    set("tenant", 0, 8388608);
    CHECK(counters.memory_limit_owner({}) == LimitOwner::tenant);

    // Where the kernel does count, a peak from before this call shows nothing.
    set("tenant", 3, 8388608);
    CHECK(counters.memory_limit_owner({.tenant_memory = 2}) == LimitOwner::tenant);
    CHECK(counters.memory_limit_owner({.tenant_memory = 3}) == LimitOwner::host);

    set("cell", 0, 8388608 - 4096);
    CHECK(counters.memory_limit_owner({.tenant_memory = 3}) == LimitOwner::cell);
}
