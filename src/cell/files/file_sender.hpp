#pragma once

#include "cell/files/listing.hpp"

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
    std::uint64_t unsent_ = 0;
    bool has_shrunk_ = false;
};

}  // namespace agentbox::cell
