#include "levels/cgroups/cgroup_plan.hpp"

#include "catch.hpp"

using namespace agentbox;
using cgroups::ControlFileValue;

TEST_CASE("limits become the values of cgroup files") {
    const protocol::LimitPlan plan{.cpus = 0.5, .memory = 1024, .disk_io = 4096, .tasks = 11};
    CHECK(cgroups::v2_settings("memory", plan, {}).at(0) == ControlFileValue{"memory.max", "1024"});
    CHECK(cgroups::v2_settings("memory", plan, {}).at(1).value == "0");
    CHECK(cgroups::v2_settings("cpu", plan, {}).at(0) == ControlFileValue{"cpu.max", "50000 100000"});
    CHECK(cgroups::v2_settings("io", plan, {"8:0", "8:16"}).at(1) ==
          ControlFileValue{"io.max", "8:16 rbps=4096"});
    CHECK(cgroups::v1_settings("pids", plan, {}).at(0) == ControlFileValue{"pids.max", "11"});
    CHECK(cgroups::v1_settings("blkio", plan, {"8:0"}).at(0).value == "8:0 4096");
    CHECK(cgroups::v1_settings("memory", {}, {}).empty());
}

TEST_CASE("a process's cgroup is found under its mount") {
    const auto mounts = sys::parse_mounts(
        "1 0 0:1 / /cg/cpu\\040acct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n"
        "2 0 0:2 /docker/abc /cg/memory ro - cgroup cgroup rw,memory\n"
        "3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n");
    const std::string_view membership = "3:cpu,cpuacct:/\n2:memory:/docker/abc/job\n1:pids:/x\n0::/a:b\n";
    CHECK(cgroups::group_folder("cpuacct", membership, mounts) == "/cg/cpu acct");
    CHECK(cgroups::group_folder("memory", membership, mounts) == "/cg/memory/job");
    CHECK(cgroups::group_folder("", membership, mounts) == "/cg/unified/a:b");
    CHECK_FALSE(cgroups::group_folder("pids", membership, mounts));
    CHECK_FALSE(cgroups::group_folder("memory", "2:memory:/docker/abcdef\n", mounts));
    CHECK_FALSE(cgroups::group_folder("", "0::/../outside\n", mounts));
}
