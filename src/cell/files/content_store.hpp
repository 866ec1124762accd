#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::cell {

/// Where a file's bytes start, in an open file.
struct Region {
    int file = -1;
    off_t offset = 0;
};

// These two pass over holes, and throw std::system_error.

bool have_same_bytes(Region one, Region other, off_t size);

/// Writes only the blocks that differ. `to` must be open for reading too, and be long enough.
void copy_differences(Region from, Region to, off_t size);

/// A copy of a file's bytes. Its room is freed with it.
class StoredContent {
public:
    StoredContent(std::shared_ptr<const sys::Fd> store, off_t offset, off_t length)
        : store_{std::move(store)}, offset_{offset}, length_{length} {}
    ~StoredContent();
    AGENTBOX_IMMOVABLE(StoredContent);

    [[nodiscard]] Region region() const { return {store_->get(), offset_}; }

private:
    std::shared_ptr<const sys::Fd> store_;
    off_t offset_;
    off_t length_;
};

/// Keeps copies of files in one file that has no name. So no program can reach them, and limits.disk holds
/// them.
class ContentStore {
public:
    /// `folder` is open, is writable, and must outlive this.
    explicit ContentStore(int folder) : folder_{folder} {}

    /// Where no write fails at limits.disk, this makes `add` fail once it has taken that much more.
    void set_room(std::optional<std::uint64_t> bytes) { room_ = bytes; }

    std::shared_ptr<const StoredContent> add(int file, off_t size);

private:
    int folder_;
    std::weak_ptr<const sys::Fd> file_;
    off_t end_ = 0;
    std::optional<std::uint64_t> room_;
};

}  // namespace agentbox::cell
