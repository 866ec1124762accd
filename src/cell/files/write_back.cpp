#include "cell/files/write_back.hpp"

#include <algorithm>
#include <utility>

#include <agentbox/error.hpp>

#include "cell/init/program.hpp"

namespace agentbox::cell {

void WriteBack::note_idle() {
    if (has_finished(requested_)) std::ranges::fill(unchanged_until_, std::chrono::system_clock::now());
}

void WriteBack::begin_folder(OtherProcesses others) {
    if (folder_ == 0) ++begun_;
    auto listing = list_written(cell_, cell_.handles.mounts.writes.at(folder_), others);
    const bool is_the_only_round = begun_ == 1 && others == OtherProcesses::dead;
    if (!is_the_only_round) trackers_.at(folder_).keep_only_changes(listing);
    // Removals make room under limits.disk for the files that were moved.
    const auto additions = std::ranges::stable_partition(
        listing.items, [](const Listed& item) { return item.node.kind == protocol::Node::Kind::gone; });
    const std::chrono::nanoseconds earliest =
        std::exchange(unchanged_until_.at(folder_), listing.began).time_since_epoch();
    for (auto removal = listing.items.begin(); removal != additions.begin(); ++removal)
        removal->node.modified = earliest.count();
    const auto most_bytes = listing.most_bytes;
    sender_.emplace(host_, std::move(listing), most_bytes);
}

void WriteBack::read_answer() {
    if (!host_.fill()) throw HostError{"the host has let go of the cell"};
    if (!host_.next()) return;
    awaits_answer_ = false;
    folder_ = (folder_ + 1) % trackers_.size();
    if (folder_ == 0) finished_ = begun_;
}

void WriteBack::watch(sys::PollSet& events, OtherProcesses others) {
    if (has_finished(requested_)) return;
    if (host_.fd() < 0) {  // A compiler's cell has no writer.
        finished_ = begun_ = requested_;
        return events.wake_at(sys::Clock::now());
    }
    if (!sender_ && !awaits_answer_) begin_folder(others);
    if (sender_ && sender_->advance()) {
        sender_.reset();
        host_.post(protocol::Done{});
        awaits_answer_ = true;
    }
    host_.flush();
    events.watch(host_.fd(), host_.events() | (sender_ ? POLLOUT : 0), [this] { read_answer(); });
}

void WriteBack::complete() {
    kill_all();
    while (!has_finished(requested_)) {
        sys::PollSet events;
        watch(events, OtherProcesses::dead);
        events.wait();
    }
}

}  // namespace agentbox::cell
