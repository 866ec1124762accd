#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/protocol/channel.hpp"

namespace agentbox::cell {

/// Reads a file whose size the host has been promised. A program may shrink it meanwhile, so it is padded
/// with zeros to that size.
class PieceReader {
public:
    using Buffer = std::array<char, protocol::chunk_size>;

    PieceReader() = default;
    /// The caller keeps `file` open.
    PieceReader(int file, std::uint64_t size) : file_{file}, unread_{size} {}

    /// Returns the next piece, which lies in `buffer`.
    std::string_view read(Buffer& buffer);

    [[nodiscard]] bool is_done() const { return unread_ == 0; }
    [[nodiscard]] bool has_shrunk() const { return has_shrunk_; }

private:
    int file_ = -1;
    std::uint64_t unread_ = 0;
    bool has_shrunk_ = false;
};

}  // namespace agentbox::cell
