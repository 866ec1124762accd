#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/immovable.hpp"
#include "cell/init/init.hpp"

namespace agentbox::levels {

/// What the spawner does differently for each level of isolation.
class Level {
public:
    Level() = default;
    virtual ~Level() = default;
    AGENTBOX_IMMOVABLE(Level);

    /// The cells' user on the host, if it is not the spawner's own.
    [[nodiscard]] virtual std::optional<unsigned> separate_user() const = 0;

    /// Called once, after the cgroups are set up. Throws if the host cannot provide this level.
    virtual void set_up(protocol::CellPlan& plan) = 0;

    /// These three start a template: its namespaces, what to open before the fork, and what the child does.
    /// `enter_template` leaves it in its workspace with no privileges.
    [[nodiscard]] virtual std::uint64_t template_namespaces(protocol::CellKind kind) const = 0;
    virtual std::vector<sys::Fd> open_for_template(const protocol::Plan& plan) = 0;
    virtual void enter_template(protocol::CellKind kind, protocol::Plan& plan,
                                std::vector<sys::Fd> opened) = 0;

    /// The signal that ends a template or an init together with all that it started.
    [[nodiscard]] virtual int ending_signal() const = 0;

    /// Adds what one cell needs to its Build message. `clean_up_cell` undoes that once the cell is gone.
    virtual void prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                              std::vector<sys::Fd>& attachments) = 0;
    virtual void clean_up_cell(protocol::CellId cell) = 0;

    /// Adds only the inputs, overlay and folders of `write`. `prepare_cell` does that too.
    virtual void add_folders(const protocol::CellSpec& spec, protocol::Build& build,
                             std::vector<sys::Fd>& attachments) = 0;

    /// Empty unless its cells are an engine's outer ones.
    [[nodiscard]] virtual cell::Bridge bridge() const { return {}; }

    /// Corrects what the host is told, where the program's cell is not the one that the spawner builds.
    virtual void amend_ready(protocol::SpawnerReady& /*ready*/) const {}
};

}  // namespace agentbox::levels
