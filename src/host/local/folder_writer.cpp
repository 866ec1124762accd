#include "host/local/folder_writer.hpp"

#include <sys/socket.h>

#include <utility>

#include <agentbox/job.hpp>

#include "base/sys/process.hpp"

namespace agentbox::host {

FolderWriter::FolderWriter(sys::Fd socket, const std::vector<protocol::Bind>& folders, WriteRules rules)
    : cell_{std::move(socket), protocol::Peer::hostile}, rules_{std::move(rules)} {
    for (const auto& folder : folders) folders_.emplace_back(folder, rules_);
    thread_ = sys::thread_without_signals([this] { serve(); });
}

FolderWriter::~FolderWriter() {
    ::shutdown(cell_.fd(), SHUT_RDWR);
    thread_.join();
}

void FolderWriter::serve() try {
    auto folder = folders_.begin();
    while (const auto message = cell_.await()) {
        if (!std::holds_alternative<protocol::Done>(*message)) {
            folder->accept(*message);
            continue;
        }
        auto omitted = folder->finish();
        if (++folder == folders_.end()) folder = folders_.begin();
        {
            const std::lock_guard lock{mutex_};
            if (omitted_.size() < bounds::files) omitted_.merge(omitted);
        }
        cell_.send(protocol::InputEnd{});
    }
} catch (const std::exception&) {
    ::shutdown(cell_.fd(), SHUT_RDWR);  // An honest init then fails its call.
}

Omissions FolderWriter::take_omissions() {
    const std::lock_guard lock{mutex_};
    return std::exchange(omitted_, {});
}

}  // namespace agentbox::host
