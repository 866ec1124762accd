#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/job.hpp>

#include "protocol/cell_messages.hpp"
#include "protocol/spawner_messages.hpp"

namespace agentbox::engine {

/// One program, in one cell.
struct Step {
    protocol::CellSpec cell;
    protocol::Start start;
    std::optional<protocol::Start> start_if_cold;  ///< For a warm step, should there be no template.
    bool compiles = false;
};

/// A job that has been checked, with every choice made.
struct Task {
    std::vector<Step> steps;
    Files files;
    std::string source_file;  ///< Empty for exec.
    std::string source;
    Limits limits;
    std::array<bool, 2> streamed{};
};

}  // namespace agentbox::engine
