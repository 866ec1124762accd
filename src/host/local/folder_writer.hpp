#pragma once

#include <exception>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "base/sys/immovable.hpp"
#include "host/local/overlay_caches.hpp"
#include "host/local/written_folder.hpp"

namespace agentbox::host {

/// Receives what one cell writes in its folders of `write`. It has a thread of its own, so that a slow disk
/// delays no other call.
class FolderWriter {
public:
    /// `overlays` is for an OverlayCaches, and is needed only to show the cell the host's edits.
    FolderWriter(sys::Fd socket, sys::Fd overlays, const std::vector<protocol::Bind>& folders,
                 WriteRules rules);
    ~FolderWriter();
    AGENTBOX_IMMOVABLE(FolderWriter);

    /// What has been left out since this was last called.
    Omissions take_omissions();

private:
    void serve();
    void accept(const protocol::ToWriter& message);
    void end_folder(protocol::FolderEnd end);
    void show_host_edits(HostEdits& edits, bool is_whole);
    void ask_for_round_if_due(sys::PollSet& events);

    protocol::ChannelFromWriter cell_;
    OverlayCaches caches_;
    std::set<std::size_t> cached_too_early_;  ///< Folders that were looked up again before their removals.
    WriteRules rules_;
    std::list<WrittenFolder> folders_;
    std::list<WrittenFolder>::iterator folder_;  ///< The one that init sends next.
    HostEdits* last_sent_ = nullptr;
    bool is_in_folder_ = false;
    bool has_asked_for_round_ = false;
    std::mutex mutex_;
    Omissions omitted_;
    std::thread thread_;
};

}  // namespace agentbox::host
