#include "host/local/folder_writer.hpp"

#include <sys/socket.h>

#include <iterator>
#include <utility>

#include <agentbox/job.hpp>

#include "base/sys/process.hpp"

namespace agentbox::host {

FolderWriter::FolderWriter(sys::Fd socket, sys::Fd overlays, const std::vector<protocol::Bind>& folders,
                           WriteRules rules)
    : cell_{std::move(socket), protocol::Peer::hostile},
      caches_{std::move(overlays)},
      rules_{std::move(rules)} {
    for (const auto& folder : folders) folders_.emplace_back(folder, rules_);
    folder_ = folders_.begin();
    thread_ = sys::thread_without_signals([this] { serve(); });
}

FolderWriter::~FolderWriter() {
    ::shutdown(cell_.fd(), SHUT_RDWR);
    thread_.join();
}

void FolderWriter::serve() try {
    for (bool is_open = true; is_open;) {
        sys::PollSet events;
        events.watch(cell_.fd(), POLLIN, [&] {
            is_open = cell_.fill();
            while (const auto message = cell_.next()) accept(*message);
        });
        for (auto& folder : folders_) {
            if (auto* edits = folder.host_edits()) edits->watch(events);
        }
        ask_for_round_if_due(events);
        events.wait();
    }
} catch (const std::exception&) {
    ::shutdown(cell_.fd(), SHUT_RDWR);  // An honest init then fails its call.
}

void FolderWriter::ask_for_round_if_due(sys::PollSet& events) {
    if (is_in_folder_ || has_asked_for_round_ || (last_sent_ != nullptr && last_sent_->awaits_answer()))
        return;
    for (auto& folder : folders_) {
        auto* edits = folder.host_edits();
        if (edits == nullptr) continue;
        if (edits->has_any_due()) {
            has_asked_for_round_ = true;
            return cell_.send(protocol::EditsWaiting{});
        }
        events.wake_at(edits->due_at());
    }
}

void FolderWriter::accept(const protocol::ToWriter& message) {
    const auto* answer = std::get_if<protocol::EditAnswer>(&message);
    if ((answer != nullptr) != (last_sent_ != nullptr && last_sent_->awaits_answer()))
        throw protocol::ProtocolError{"a message out of turn"};
    if (answer != nullptr) return last_sent_->accept(*answer);
    const auto* end = std::get_if<protocol::FolderEnd>(&message);
    is_in_folder_ = end == nullptr;
    is_in_folder_ ? folder_->accept(message) : end_folder(*end);
}

void FolderWriter::show_host_edits(HostEdits& edits, bool is_whole) {
    const auto index = static_cast<std::size_t>(std::distance(folders_.begin(), folder_));
    const bool has_edits = edits.has_any_due();
    const bool has_stale_names = is_whole && cached_too_early_.erase(index) > 0;
    if (has_edits || has_stale_names) caches_.drop(index);
    if (has_edits && !is_whole) cached_too_early_.insert(index);
    if (has_edits) edits.send(cell_);
}

void FolderWriter::end_folder(protocol::FolderEnd end) {
    folder_->finish(end.is_whole);
    last_sent_ = end.is_live ? folder_->host_edits() : nullptr;
    if (last_sent_ != nullptr) show_host_edits(*last_sent_, end.is_whole);
    if (!end.is_live) {
        auto omitted = folder_->take_omissions();
        const std::lock_guard lock{mutex_};
        if (omitted_.size() < bounds::files) omitted_.merge(omitted);
    }
    if (++folder_ == folders_.end()) folder_ = folders_.begin();
    has_asked_for_round_ = false;
    cell_.send(protocol::Done{});
}

Omissions FolderWriter::take_omissions() {
    const std::lock_guard lock{mutex_};
    return std::exchange(omitted_, {});
}

}  // namespace agentbox::host
