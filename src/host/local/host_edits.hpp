#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/protocol/write_messages.hpp"
#include "base/sys/immovable.hpp"
#include "host/local/folder_watcher.hpp"
#include "host/local/seen_versions.hpp"

namespace agentbox::host {

/// Shows a running cell what others do to a folder of `write`, as a person does in an editor beside it.
class HostEdits {
public:
    /// The arguments must outlive it.
    HostEdits(int top, const protocol::HidePatterns& hiding, SeenVersions& seen);
    ~HostEdits() = default;
    AGENTBOX_IMMOVABLE(HostEdits);

    void watch(sys::PollSet& events);

    /// Shows the cell this path again, unless it has the present version.
    void add(const std::string& path);

    /// Whether there are edits that have settled, and so are worth a round.
    bool has_any_due();
    [[nodiscard]] std::optional<sys::Clock::time_point> due_at() const { return due_at_; }

    /// Sends as many of those as suit one round, once `has_any_due`.
    void send(protocol::ChannelFromWriter& cell);
    [[nodiscard]] bool awaits_answer() const { return !unanswered_.empty(); }
    void accept(protocol::EditAnswer answer);

private:
    struct Sent {
        std::string path;
        HostVersion version;
        bool is_new = true;  ///< False if it may be from before the cell began.
    };

    void add_all_in(const std::string& folder);
    [[nodiscard]] bool are_parents_readable(const std::string& path) const;
    std::uint64_t send_one(const std::string& path, protocol::ChannelFromWriter& cell);

    int top_;
    const protocol::HidePatterns& hiding_;
    SeenVersions& seen_;
    std::set<std::string> changed_;
    std::optional<sys::Clock::time_point> due_at_;
    sys::Clock::time_point first_change_;
    std::multimap<sys::Clock::time_point, std::string> retries_;
    std::deque<Sent> unanswered_;
    FolderWatcher watcher_;
};

}  // namespace agentbox::host
