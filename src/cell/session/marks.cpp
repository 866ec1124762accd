#include "cell/session/marks.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "base/sys/file.hpp"
#include "cell/init/census.hpp"

namespace agentbox::cell::session {

Marks::Marks() : last_{std::uint64_t{1} << 62U} {
    rlimit own{};
    if (::getrlimit(RLIMIT_RSS, &own) == 0) last_ = std::min<std::uint64_t>(last_, own.rlim_cur);
}

bool kill_marked(const protocol::CellPlan& plan, int proc, Mark mark, pid_t spared) {
    bool found = false;
    for (const auto& name : processes_of_cell(plan, proc)) {
        const pid_t process = std::stoi(name);
        rlimit value{};
        if (process == spared || ::prlimit(process, RLIMIT_RSS, nullptr, &value) != 0 ||
            Mark{value.rlim_max} != mark)
            continue;
        ::kill(process, SIGKILL);
        const auto stat = sys::try_read_file(name + "/stat", proc).value_or(") Z");
        found = found || !stat.substr(stat.rfind(')') + 1).starts_with(" Z");
    }
    return found;
}

}  // namespace agentbox::cell::session
