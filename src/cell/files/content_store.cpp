#include "cell/files/content_store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"

namespace agentbox::cell {
namespace {

constexpr off_t compared_at_once = 65'536;

/// Reads a region in blocks, from its start to its end.
class BlockReader {
public:
    explicit BlockReader(Region region) : region_{region} {}  // NOLINT(*-member-init)

    /// The first position at or after `from` that may not be in a hole.
    off_t next_data(off_t from) {
        if (from <= next_data_) return next_data_;
        const off_t found = ::lseek(region_.file, region_.offset + from, SEEK_DATA);
        if (found < 0) return next_data_ = errno == ENXIO ? std::numeric_limits<off_t>::max() : from;
        return next_data_ = found - region_.offset;
    }

    std::string_view read(off_t from, off_t size) {
        off_t got = 0;
        for (ssize_t count = 1; count > 0 && got < size && next_data_ < from + size; got += count)
            count = sys::check(
                ::pread(region_.file, buffer_.data() + got, size - got, region_.offset + from + got), "read");
        std::fill(buffer_.begin() + got, buffer_.begin() + size, '\0');
        return {buffer_.data(), static_cast<std::size_t>(size)};
    }

private:
    Region region_;
    off_t next_data_ = -1;
    std::array<char, compared_at_once> buffer_;
};

/// Gives `visit` the position and bytes of each block of `wanted` that `other` lacks, while it returns true.
template <class Visit>
bool for_each_difference(Region wanted, Region other, off_t size, Visit visit) {
    BlockReader first{wanted};
    BlockReader second{other};
    for (off_t at = 0; (at = std::min(first.next_data(at), second.next_data(at))) < size;
         at += compared_at_once) {
        const off_t length = std::min(compared_at_once, size - at);
        const auto bytes = first.read(at, length);
        if (bytes != second.read(at, length) && !visit(at, bytes)) return false;
    }
    return true;
}

}  // namespace

bool have_same_bytes(Region one, Region other, off_t size) {
    return for_each_difference(one, other, size, [](off_t, std::string_view) { return false; });
}

void copy_differences(Region from, Region to, off_t size) {
    for_each_difference(from, to, size, [&](off_t at, std::string_view bytes) {
        sys::check(::lseek(to.file, to.offset + at, SEEK_SET), "write");
        sys::write_all(to.file, bytes);
        return true;
    });
}

StoredContent::~StoredContent() {
    if (length_ > 0) ::fallocate(store_->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_, length_);
}

std::shared_ptr<const StoredContent> ContentStore::add(int file, off_t size) {
    constexpr off_t page = 4096;  // Only whole ones can be freed.
    if (room_) {
        // A block that has any data is copied whole.
        const auto needed = std::min<std::uint64_t>(
            size + page, sys::status_of(file).st_blocks * 512 * (compared_at_once / page));
        if (needed > *room_) sys::throw_failure(ENOSPC, "copy");
        *room_ -= needed;
    }
    auto store = file_.lock();
    if (!store) {
        // An overlay has no O_TMPFILE before Linux 6.10. The sticky bit is for measure_open_files.
        const auto name = sys::random_staging_name();
        file_ = store = std::make_shared<sys::Fd>(
            sys::open_at(folder_, name, O_RDWR | O_CREAT | O_EXCL, S_ISVTX | S_IRUSR | S_IWUSR));
        ::unlinkat(folder_, name.c_str(), 0);
        end_ = 0;
    }
    if (size > std::numeric_limits<off_t>::max() - page - end_) sys::throw_failure(EFBIG, "copy");
    const off_t length = (size + page - 1) / page * page;
    sys::check(::ftruncate(store->get(), end_ + length), "copy");
    auto content = std::make_shared<StoredContent>(store, std::exchange(end_, end_ + length), length);
    copy_differences({file}, content->region(), size);
    return content;
}

}  // namespace agentbox::cell
