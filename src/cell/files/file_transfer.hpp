#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "base/sys/immovable.hpp"
#include "cell/files/listing.hpp"
#include "cell/files/piece_reader.hpp"
#include "cell/walls/private_folder.hpp"

namespace agentbox::cell {

/// Sends a listing and its contents to the host a piece at a time.
class FileSender {
public:
    FileSender(protocol::ChannelFromCell& host, Listing listing, std::uint64_t most_bytes)
        : host_{host}, listing_{std::move(listing)}, bytes_left_{most_bytes} {}

    /// Posts until about a chunk is waiting to be sent. Returns true once all is posted.
    bool advance();

private:
    void begin(const Listed& item);
    void post_piece();

    protocol::ChannelFromCell& host_;
    Listing listing_;
    std::uint64_t bytes_left_;
    std::size_t next_ = 0;
    sys::Fd file_;
    PieceReader pieces_;
};

struct FileOwner {
    uid_t user;
    gid_t group;
};

/// Writes the files that the host sends ahead of a Start, replacing any of the same name. It follows no link,
/// since in a session an earlier step may have planted one.
class FileReceiver {
public:
    explicit FileReceiver(const PrivateFolder& folder) : folder_{folder} {}

    /// Removes a file that arrived only in part. The one that it was to replace stays.
    ~FileReceiver() { discard_last(); }
    AGENTBOX_IMMOVABLE(FileReceiver);

    /// Returns the Start once it comes.
    std::optional<protocol::Start> accept(protocol::ToCell message, const std::optional<FileOwner>& owner);

private:
    void put(const protocol::PutFile& file);
    void set_folder_modes();
    void finish_last();
    void discard_last();

    const PrivateFolder& folder_;
    std::optional<FileOwner> owner_;
    sys::Fd parent_;
    std::string name_;
    std::string written_name_;  ///< A staging name while an old file is being replaced.
    protocol::Node node_;
    sys::Fd file_;
    std::string link_target_;
    std::map<std::string, mode_t, std::greater<>> folder_modes_;
};

/// As mkdir -p, following no link.
sys::Fd make_folders_safely(const std::string& path, const std::optional<FileOwner>& owner);

}  // namespace agentbox::cell
