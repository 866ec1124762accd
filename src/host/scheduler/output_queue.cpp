#include "host/scheduler/output_queue.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "base/sys/check.hpp"
#include "base/sys/process.hpp"

namespace agentbox::host {
namespace {

/// The header before each chunk in the file.
struct ChunkHead {
    std::uint32_t stream = 0;
    std::uint32_t size = 0;
};

void read_exactly(int file, void* to, std::size_t size, std::uint64_t offset) {
    const auto count = ::pread(file, to, size, static_cast<off_t>(offset));
    sys::check(std::cmp_equal(count, size) ? 0 : -1, "read back a call's output");
}

}  // namespace

/// Merges adjacent chunks of a stream, so that a callback with a high cost per call can catch up.
void OutputQueue::Batch::add(OutputChunk chunk) {
    bytes += chunk.bytes.size() + sizeof chunk;
    if (chunks.empty() || chunk.stream == OutputChunk::tool_call || chunks.back().stream != chunk.stream) {
        chunks.push_back(std::move(chunk));
    } else {
        chunks.back().bytes += chunk.bytes;
    }
}

void OutputQueue::push(OutputChunk chunk) {
    if (written_ == 0 && !is_full() && oldest_.bytes < most_in_memory.bytes) {
        oldest_.add(std::move(chunk));
    } else if (is_full() || !try_write(chunk)) {
        newest_.add(std::move(chunk));
    }
}

bool OutputQueue::try_write(const OutputChunk& chunk) {
    if (!may_use_file_ || written_ - read_ >= most_in_file.bytes) return false;
    if (!file_) {
        const auto folder = sys::host_variable("TMPDIR");
        file_ =
            sys::Fd{::open(folder.empty() ? "/tmp" : folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)};
    }
    ChunkHead head{chunk.stream, static_cast<std::uint32_t>(chunk.bytes.size())};
    const std::array<iovec, 2> parts{
        {{&head, sizeof head}, {const_cast<char*>(chunk.bytes.data()), head.size}}};
    const auto count = ::pwritev(file_.get(), parts.data(), parts.size(), static_cast<off_t>(written_));
    if (std::cmp_not_equal(count, sizeof head + head.size)) return false;
    written_ += count;
    return true;
}

std::vector<OutputChunk> OutputQueue::take() {
    if (oldest_.chunks.empty() && written_ > 0) read_batch();
    return std::exchange(oldest_.chunks.empty() ? newest_ : oldest_, {}).chunks;
}

void OutputQueue::read_batch() {
    while (read_ < written_ && oldest_.bytes < most_in_memory.bytes) {
        ChunkHead head;
        read_exactly(file_.get(), &head, sizeof head, read_);
        OutputChunk chunk{static_cast<OutputChunk::Stream>(head.stream), std::string(head.size, '\0')};
        read_exactly(file_.get(), chunk.bytes.data(), head.size, read_ + sizeof head);
        read_ += sizeof head + head.size;
        oldest_.add(std::move(chunk));
    }
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(read_));
    if (read_ == written_) {
        read_ = written_ = 0;
        file_.close();
    }
    for (auto& chunk : std::exchange(newest_, {}).chunks) push(std::move(chunk));  // There is room again.
}

bool OutputQueue::drop_backlog() {
    const bool had_any = written_ > 0;
    if (had_any) newest_ = {};
    read_ = written_ = 0;
    file_.close();
    return had_any;
}

}  // namespace agentbox::host
