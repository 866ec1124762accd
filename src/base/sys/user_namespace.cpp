#include "base/sys/user_namespace.hpp"

#include <sched.h>
#include <unistd.h>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::sys {

/// Only a process outside a user namespace can give it a wide map, so a child makes it and waits.
Fd make_user_namespace(const std::function<bool(pid_t)>& map_ids) {
    auto hold = make_pipe();
    const auto child = clone_process(CLONE_NEWUSER);
    if (!child) {
        hold.write.close();
        char ignored = 0;
        ::_exit(static_cast<int>(::read(hold.read.get(), &ignored, 1)));
    }
    // /proc may be that of an outer pid namespace, where the child has another number.
    const auto about = read_file(sys::format("/proc/self/fdinfo/{}", child->handle.get()));
    const auto pid = static_cast<pid_t>(keyed_number(about, "Pid:").value_or(0));
    Fd made{map_ids(pid) ? ::open(sys::format("/proc/{}/ns/user", pid).c_str(), O_RDONLY | O_CLOEXEC) : -1};
    const int error = errno;
    kill_process(child->handle.get());
    reap_process(child->handle.get());
    errno = error;
    return made;
}

Fd make_user_namespace(const std::string& users, const std::string& groups) {
    return make_user_namespace([&](pid_t pid) {
        return try_write_setting(AT_FDCWD, sys::format("/proc/{}/uid_map", pid), users) &&
               try_write_setting(AT_FDCWD, sys::format("/proc/{}/gid_map", pid), groups);
    });
}

}  // namespace agentbox::sys
