#pragma once

#include <csignal>

#include "levels/container/cell_disks.hpp"
#include "levels/container/inputs.hpp"
#include "levels/container/level.hpp"

namespace agentbox::levels {

/// Cells in new namespaces, under a read-only root or an overlay on an image.
class ContainerLevel : public Level {
public:
    /// `plan` must outlive it.
    explicit ContainerLevel(const protocol::Plan& plan);

    [[nodiscard]] std::optional<unsigned> separate_user() const override { return identity_.separate_user(); }
    void set_up(protocol::CellPlan& plan) override;
    [[nodiscard]] std::uint64_t template_namespaces(protocol::CellKind kind) const override;
    std::vector<sys::Fd> open_for_template(const protocol::Plan& plan) override;
    void enter_template(protocol::CellKind kind, protocol::Plan& plan, std::vector<sys::Fd> opened) override;
    [[nodiscard]] int ending_signal() const override { return SIGKILL; }
    void prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                      std::vector<sys::Fd>& attachments) override;
    void clean_up_cell(protocol::CellId cell) override;
    void add_folders(const protocol::CellSpec& spec, protocol::Build& build,
                     std::vector<sys::Fd>& attachments) override;

private:
    const protocol::Plan& plan_;
    Identity identity_;
    Inputs inputs_;
    sys::Fd image_;
    std::optional<CellDisks> disks_;
};

}  // namespace agentbox::levels
