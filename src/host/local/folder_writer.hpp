#pragma once

#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "base/sys/immovable.hpp"
#include "host/local/written_folder.hpp"

namespace agentbox::host {

/// Receives what one cell writes in its folders of `write`. It has a thread of its own, so that a slow disk
/// delays no other call.
class FolderWriter {
public:
    FolderWriter(sys::Fd socket, const std::vector<protocol::Bind>& folders, WriteRules rules);
    ~FolderWriter();
    AGENTBOX_IMMOVABLE(FolderWriter);

    /// What has been left out since this was last called.
    Omissions take_omissions();

private:
    void serve();

    protocol::ChannelToCell cell_;
    WriteRules rules_;
    std::list<WrittenFolder> folders_;
    std::mutex mutex_;
    Omissions omitted_;
    std::thread thread_;
};

}  // namespace agentbox::host
