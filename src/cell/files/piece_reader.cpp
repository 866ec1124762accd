#include "cell/files/piece_reader.hpp"

#include <unistd.h>

#include <algorithm>

namespace agentbox::cell {

std::string_view PieceReader::read(Buffer& buffer) {
    const auto wanted = std::min<std::uint64_t>(unread_, buffer.size());
    const auto count = has_shrunk_ ? 0 : ::read(file_, buffer.data(), wanted);
    has_shrunk_ = count <= 0;
    if (has_shrunk_) buffer.fill(0);
    const std::string_view piece{buffer.data(), has_shrunk_ ? wanted : static_cast<std::size_t>(count)};
    unread_ -= piece.size();
    return piece;
}

}  // namespace agentbox::cell
