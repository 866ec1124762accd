#pragma once

#include <csignal>

#include "levels/container/inputs.hpp"
#include "levels/container/level.hpp"

namespace agentbox::levels {

/// Cells in new namespaces, under a read-only root.
class ContainerLevel : public Level {
public:
    explicit ContainerLevel(const protocol::Plan& plan);

    [[nodiscard]] std::optional<unsigned> separate_user() const override { return identity_.separate_user(); }
    void set_up(protocol::CellPlan& /*plan*/) override { identity_.enter_namespaces(); }
    [[nodiscard]] std::uint64_t template_namespaces(protocol::CellKind kind) const override;
    std::vector<sys::Fd> open_for_template(const protocol::Plan& plan) override;
    void enter_template(protocol::CellKind kind, protocol::Plan& plan, std::vector<sys::Fd> opened) override;
    [[nodiscard]] int ending_signal() const override { return SIGKILL; }
    void prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                      std::vector<sys::Fd>& attachments) override;
    void clean_up_cell(protocol::CellId /*cell*/) override {}  // Its mounts went with it.

private:
    Identity identity_;
    Inputs inputs_;
};

}  // namespace agentbox::levels
