#include "cell/files/shared_mappings.hpp"

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {

SharedMappings::SharedMappings(int proc) {
    for (const auto& process : list_processes(proc)) {
        if (process == "1") continue;  // Init.
        const auto maps = sys::try_read_file(process + "/maps", proc);
        if (!maps && sys::try_status(process, proc)) is_complete_ = false;
        if (!maps) continue;
        for (const auto line : sys::split(*maps, "\n")) {
            if (line.substr(line.find(' ') + 1).substr(0, 4).ends_with('p')) continue;
            const auto fields = sys::split(line, " ");  // Addresses, rights, offset, device, inode, path.
            if (fields.size() > 4) inodes_.insert(sys::leading_number(fields[4]).value_or(0));
            names_.insert(sys::name_of(line));
        }
    }
}

}  // namespace agentbox::cell
