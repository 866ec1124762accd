#include "cell/files/write_back.hpp"

#include <algorithm>
#include <utility>

#include <agentbox/error.hpp>

#include "base/sys/file.hpp"
#include "cell/init/program.hpp"

namespace agentbox::cell {
namespace {

constexpr auto retry_delay = std::chrono::milliseconds{150};

/// For so long, a file that is left for later may be where a removed one has gone.
constexpr auto longest_wait_for_move = std::chrono::seconds{2};

bool removes_any(const Listed& item) {
    return item.node.kind == protocol::Node::Kind::gone ||
           item.node.kind == protocol::Node::Kind::fresh_folder;
}

}  // namespace

WriteBack::WriteBack(CellContext& cell) : cell_{cell} {
    for (Overlay& overlay : cell.handles.mounts.writes) {
        sys::Fd view = sys::open_path(overlay.at, O_PATH | O_DIRECTORY);
        folders_.push_back(Folder{&overlay, std::move(view), UnsentChanges{overlay.upper.get()}});
        if (overlay.context) contexts_.push_back(std::move(overlay.context));
    }
    if (contexts_.size() < folders_.size()) contexts_.clear();
}

void WriteBack::connect(protocol::ChannelFromCell& from) {
    host_ = {from.take_descriptor(), protocol::Peer::trusted};
    const protocol::OverlayContexts message{static_cast<std::uint32_t>(contexts_.size())};
    protocol::OverlayChannel{from.take_descriptor(), protocol::Peer::trusted}.send(
        message, std::exchange(contexts_, {}));
}

void WriteBack::note_idle() {
    if (!has_finished(requested_)) return;
    for (Folder& folder : folders_) folder.unchanged_until = std::chrono::system_clock::now();
}

std::uint64_t WriteBack::request_live_round() {
    timer_.want_round_in({});
    return begun_ + 1;
}

void WriteBack::begin_round() {
    is_live_ = ++begun_ > requested_;
    time_listing_ = {};
    timer_.note_round_began();
}

void WriteBack::begin_folder(OtherProcesses others) {
    const auto began = sys::Clock::now();
    Folder& folder = folders_.at(folder_);
    auto listing = list_written(cell_, *folder.overlay, others);
    if (is_live_) timer_.watch_folders(listing);
    const bool is_the_only_round = begun_ == 1 && others == OtherProcesses::dead;
    const auto vanished =
        is_the_only_round ? std::vector<std::string>{} : folder.changes.keep_only_unsent(listing, is_live_);

    folder.has_waiting_removals |= std::ranges::any_of(listing.items, removes_any);
    is_listing_whole_ = !is_live_ || !folder.has_waiting_removals ||
                        folder.changes.has_same_names(list_written(cell_, *folder.overlay, others));
    if (others == OtherProcesses::alive) {
        ViewUpdater view{cell_, folder.view.get(), *folder.overlay, folder.changes};
        std::for_each(vanished.rbegin(), vanished.rend(),
                      [&](const auto& path) { view.remove_if_back(path); });
    }

    // Removals make room under limits.disk for the files that were moved.
    const auto additions = std::ranges::stable_partition(
        listing.items, [](const Listed& item) { return item.node.kind == protocol::Node::Kind::gone; });
    const std::chrono::nanoseconds earliest =
        std::exchange(folder.unchanged_until, listing.began).time_since_epoch();
    for (auto removal = listing.items.begin(); removal != additions.begin(); ++removal)
        removal->node.modified = earliest.count();
    sender_.emplace(host_, std::move(listing), folder.changes, folder.overlay->at,
                    is_live_ ? std::optional{FileWriters{cell_.handles.proc.get()}} : std::nullopt);
    time_listing_ += sys::Clock::now() - began;
}

void WriteBack::end_sending(bool has_left_any) {
    Folder& folder = folders_.at(folder_);
    const bool is_whole =
        !is_live_ ||
        (is_listing_whole_ && !folder.changes.holds_any_since(sys::Clock::now() - longest_wait_for_move));
    if (is_whole) folder.has_waiting_removals = false;
    if (folder.has_waiting_removals || has_left_any) timer_.want_round_in(retry_delay);
    sender_.reset();
    folder.changes.unread_edits().forget_old();
    host_.post(protocol::FolderEnd{is_whole, is_live_});
    updater_.emplace(cell_, folder.view.get(), *folder.overlay, folder.changes);
}

void WriteBack::read_host() {
    if (!host_.fill()) throw HostError{"the host has let go of the cell"};
    while (auto message = host_.next()) {
        std::optional<ViewUpdater::Answer> answer;
        if (std::holds_alternative<protocol::EditsWaiting>(*message)) {
            timer_.want_round_in({});
        } else if (!updater_) {
            throw protocol::ProtocolError{"a message out of turn"};
        } else if (auto* edit = std::get_if<protocol::HostEdit>(&*message)) {
            answer = updater_->begin(std::move(*edit));
        } else if (const auto* data = std::get_if<protocol::FileData>(&*message)) {
            answer = updater_->add(data->bytes);
        } else {
            end_folder();
        }
        if (answer) host_.post(protocol::EditAnswer{*answer});
    }
}

void WriteBack::end_folder() {
    updater_.reset();
    folder_ = (folder_ + 1) % folders_.size();
    if (folder_ != 0) return;
    finished_ = begun_;
    timer_.note_round_ended(time_listing_);
}

void WriteBack::watch(sys::PollSet& events, OtherProcesses others) {
    if (host_.fd() < 0) {  // A compiler's cell has no writer.
        if (!has_finished(requested_)) events.wake_at(sys::Clock::now());
        finished_ = begun_ = requested_;
        return;
    }
    if (has_finished(begun_) && (!has_finished(requested_) || timer_.is_due())) begin_round();
    if (has_finished(begun_)) {
        timer_.watch(events);
    } else if (!sender_ && !updater_) {
        begin_folder(others);
    }
    if (sender_ && sender_->advance()) end_sending(sender_->has_left_any());
    host_.flush();
    events.watch(host_.fd(), host_.events() | (sender_ ? POLLOUT : 0), [this] { read_host(); });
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
