#include "cli/files.hpp"

#include <poll.h>

#include "cli/signals.hpp"

namespace agentbox::cli {

bool LineReader::fill() {
    constexpr std::size_t block = 65536;
    taken_ = 0;
    buffer_.resize(block);
    while (caught_signal() == 0) {
        const auto count = ::read(fd_, buffer_.data(), block);
        if (count >= 0) {
            buffer_.resize(count);
            return count > 0;
        }
        pollfd readable{fd_, POLLIN, 0};
        if (errno == EAGAIN) {
            ::poll(&readable, 1, -1);
        } else if (errno != EINTR) {
            throw std::system_error{errno, std::generic_category(), "cannot read " + name_};
        }
    }
    buffer_.clear();
    return false;
}

bool LineReader::has_more() const {
    pollfd readable{fd_, POLLIN, 0};
    const auto text = buffer_.find_first_not_of(" \t\r\n", taken_);
    return buffer_.find('\n', text) != std::string::npos || ::poll(&readable, 1, 0) != 0;
}

std::optional<Line> LineReader::next() {
    Line line;
    while (!line.has_newline && (taken_ < buffer_.size() || fill())) {
        const auto rest = std::string_view{buffer_}.substr(taken_);
        const auto piece = rest.substr(0, rest.find('\n'));
        line.has_newline = piece.size() < rest.size();
        line.is_too_long = line.is_too_long || line.text.size() + piece.size() > longest_;
        if (!line.is_too_long) line.text += piece;
        const auto size = piece.size() + (line.has_newline ? 1 : 0);
        taken_ += size;
        offset_ += size;
    }
    if (caught_signal() != 0 || (line.text.empty() && !line.has_newline)) return std::nullopt;
    line.number = ++lines_;
    line.end = offset_;
    return line;
}

}  // namespace agentbox::cli
