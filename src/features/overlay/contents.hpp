#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::overlay {

/// $TMPDIR, or else /var/tmp, which unlike /tmp is seldom in memory.
std::string folder_for_large_files();

/// A temporary file with no name, for the bytes of a cell's files that are too many to hold in memory.
class SpillFile {
public:
    SpillFile();
    ~SpillFile();
    AGENTBOX_IMMOVABLE(SpillFile);

    /// Makes room for the next `size` bytes, and returns their offset. Returns nothing if there is no room.
    std::optional<std::uint64_t> try_reserve(std::uint64_t size);
    void append(std::string_view bytes);

    /// Nothing can be added after this. Bytes take memory only once they are read.
    std::string_view view(std::uint64_t offset, std::uint64_t size);

private:
    sys::Fd file_;
    std::uint64_t used_ = 0;
    std::uint64_t allocated_ = 0;
    void* mapping_ = nullptr;
};

/// A file's bytes, in memory or in a SpillFile.
class Contents {
public:
    Contents() = default;
    Contents(std::string bytes) : own_{std::move(bytes)} {}  // NOLINT(*-explicit-*)
    Contents(std::shared_ptr<SpillFile> file, std::uint64_t offset, std::uint64_t size)
        : file_{std::move(file)}, spilled_{file_->view(offset, size)} {}

    [[nodiscard]] std::string_view view() const { return file_ ? spilled_ : own_; }
    operator std::string_view() const { return view(); }  // NOLINT(*-explicit-*)
    [[nodiscard]] std::size_t size() const { return view().size(); }
    [[nodiscard]] bool empty() const { return view().empty(); }

    [[nodiscard]] std::string take() { return file_ ? std::string{spilled_} : std::move(own_); }

private:
    std::string own_;
    std::shared_ptr<SpillFile> file_;
    std::string_view spilled_;
};

}  // namespace agentbox::overlay
