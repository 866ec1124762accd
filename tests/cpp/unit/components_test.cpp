#include "tools/verify/components.hpp"

#include "catch.hpp"

using namespace std::chrono;
using agentbox::verification::build_time;

TEST_CASE("a kernel's date is read as each distribution writes it") {
    CHECK(build_time("#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)") == sys_days{2025y / May / 22});
    CHECK(build_time("#45-Ubuntu SMP PREEMPT_DYNAMIC Fri Aug 30 12:02:04 UTC 2024") ==
          sys_days{2024y / August / 30} + 12h + 2min + 4s);
    CHECK(build_time("#1 SMP Tue Mar  5 00:00:00 CET 2024") == sys_days{2024y / March / 5});
    CHECK_FALSE(build_time("#1 SMP"));
}
