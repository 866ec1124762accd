#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/protocol/layout.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "cell/walls/private_folder.hpp"

namespace agentbox::cell {

struct InputTree {
    std::string at;
    sys::Fd tree;
};

/// The lower layers of an overlay, the top one first.
struct LayeredFolder {
    std::string at;
    std::vector<sys::Fd> layers;
};

/// What the spawner gives one cell, from its Build message.
struct CellResources {
    std::vector<sys::Fd> cgroup_tasks{};
    std::vector<InputTree> inputs{};
    bool runs_compiled_code = false;
    bool needs_proc = false;
    PrivateFolder folder{};
    bool is_session = false;
    LayeredFolder workspace{layout::workspace, {}};  ///< It has layers only if the call has an overlay.
    std::vector<LayeredFolder> writes{};
    sys::Fd image{};
    sys::Fd storage{};  ///< Empty if the cell's files are in memory.
    InputTree store_folder{};
    sys::Fd report{};
    protocol::LateFolders late_folders = protocol::LateFolders::none;
    std::optional<protocol::PythonPlan> python{};
};

}  // namespace agentbox::cell
