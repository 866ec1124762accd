#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace agentbox::cli {

struct Line {
    std::uint64_t number = 0;
    std::uint64_t end = 0;  ///< The offset of the byte after it.
    std::string text;
    bool is_too_long = false;  ///< If so, `text` is only the line's start.
    bool has_newline = false;
};

/// Reads a file or pipe in lines, holding one at a time.
class LineReader {
public:
    /// It does not own `fd`. `name` is for errors.
    LineReader(int fd, std::string name, std::size_t longest)
        : fd_{fd}, name_{std::move(name)}, longest_{longest} {}

    /// Returns nothing at the end of the file, or once a signal has been caught. Throws if the file cannot be
    /// read.
    std::optional<Line> next();

    /// Whether another line, or the end of the file, can be read without waiting.
    [[nodiscard]] bool has_more() const;

private:
    bool fill();

    int fd_;
    std::string name_;
    std::size_t longest_;
    std::string buffer_;
    std::size_t taken_ = 0;
    std::uint64_t lines_ = 0;
    std::uint64_t offset_ = 0;
};

}  // namespace agentbox::cli
