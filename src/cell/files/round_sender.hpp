#pragma once

#include <optional>
#include <string>

#include "base/protocol/write_messages.hpp"
#include "cell/files/file_writers.hpp"
#include "cell/files/piece_reader.hpp"
#include "cell/files/unsent_changes.hpp"

namespace agentbox::cell {

/// Sends one folder's changes a piece at a time. In a live round, programs are at work on those files, so it
/// leaves for later whatever would arrive torn.
class RoundSender {
public:
    /// A file younger than this may well be a lock, or about to be renamed.
    static constexpr auto youngest_sent = std::chrono::milliseconds{40};

    /// Only a live round has `writers`. `at` is the folder's place in the cell.
    RoundSender(protocol::ChannelToWriter& host, Listing listing, UnsentChanges& changes, std::string at,
                std::optional<FileWriters> writers);

    /// Posts until about a chunk is waiting to be sent. Returns true once all is posted.
    bool advance();

    /// Whether something is left that should be sent soon, even if no program touches it again.
    [[nodiscard]] bool has_left_any() const { return has_left_any_; }

private:
    void begin(const Listed& item);
    bool is_ready(const Listed& item);
    void leave(const std::string& path);
    void post_piece();
    void end_file();

    protocol::ChannelToWriter& host_;
    Listing listing_;
    UnsentChanges& changes_;
    std::string at_;
    std::optional<FileWriters> writers_;
    std::uint64_t bytes_left_ = listing_.most_bytes;
    std::size_t next_ = 0;
    bool has_left_any_ = false;

    sys::Fd file_;
    PieceReader pieces_;
    bool is_open_ = false;
};

}  // namespace agentbox::cell
