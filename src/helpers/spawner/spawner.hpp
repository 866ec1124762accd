#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "base/protocol/spawner_messages.hpp"
#include "helpers/spawner/template_process.hpp"
#include "levels/cgroups/cgroups.hpp"
#include "levels/container/level.hpp"

namespace agentbox::levels {

using ChannelFromSpawner = protocol::Channel<protocol::FromSpawner, protocol::ToSpawner>;

/// Builds cells on the host's request, and clears away each one that the host releases.
class Spawner {
public:
    Spawner(ChannelFromSpawner& host, protocol::Plan plan);

    /// Returns when the host has died or closed its socket, or on a signal to end.
    void serve();

private:
    struct Cell {
        protocol::CellKind kind{};  ///< That of its template.
        std::shared_ptr<cgroups::Cgroups> cgroups;
        protocol::CounterPaths meter;
        sys::Fd socket;            ///< The host's end, until it is handed over.
        sys::Fd for_late_folders;  ///< A copy of that, until they are sent.
        sys::Fd report;            ///< The file of a GuestReport, until it is handed over.
        sys::Fd init;              ///< A pidfd, from when it is cloned until it has ended.
        bool released = false;
    };

    void watch_template(sys::PollSet& events, protocol::CellKind kind);
    void watch_released(sys::PollSet& events);
    bool read_host();
    void read_template(protocol::CellKind kind);
    TemplateProcess& running_template(protocol::CellKind kind);
    void build(const protocol::BuildCell& request);
    void attach_folders(const protocol::AttachFolders& request);
    void change_tenant(const std::string& tenant);
    void cloned(protocol::CellId id, sys::Fd init);
    void fail(protocol::CellId id, const protocol::Failure& failure);
    void release(protocol::CellId id);
    void lose_template(protocol::CellKind kind, protocol::Failure failure);
    std::optional<TemplateProcess>& template_of(protocol::CellKind kind);

    ChannelFromSpawner& host_;
    protocol::Plan plan_;
    std::unique_ptr<Level> level_;
    /// The last is for new cells, and any others are an earlier tenant's. They outlive the templates, whose
    /// end empties their groups.
    std::list<std::shared_ptr<cgroups::Cgroups>> cgroups_;
    std::array<std::optional<TemplateProcess>, 2> templates_;
    std::map<protocol::CellId, Cell> cells_;
};

}  // namespace agentbox::levels
