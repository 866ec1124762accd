#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <agentbox/units.hpp>

#include "base/sys/fd.hpp"

namespace agentbox::host {

struct OutputChunk {
    enum Stream : std::uint8_t { out, err, tool_call };
    Stream stream = out;
    std::string bytes;
};

/// A call's output on its way to the caller's callbacks. A slow caller's backlog spills to an unnamed
/// temporary file, so the program need not wait, and its outcome does not depend on the caller's speed.
class OutputQueue {
public:
    static constexpr ByteSize most_in_memory = mebibytes(1);
    static constexpr ByteSize most_in_file = mebibytes(256);

    /// Without a file, the queue is full at `most_in_memory`.
    explicit OutputQueue(bool may_use_file = false) : may_use_file_{may_use_file} {}

    /// Accepts the chunk even if the queue is full.
    void push(OutputChunk chunk);

    /// The oldest chunks, of about `most_in_memory` together.
    std::vector<OutputChunk> take();

    /// Forgets what did not fit in memory. Returns whether there was any.
    bool drop_backlog();

    [[nodiscard]] bool is_full() const { return !newest_.chunks.empty(); }
    [[nodiscard]] std::uint64_t bytes() const { return oldest_.bytes + (written_ - read_) + newest_.bytes; }

private:
    struct Batch {
        std::vector<OutputChunk> chunks;
        std::uint64_t bytes = 0;

        void add(OutputChunk chunk);
    };

    bool try_write(const OutputChunk& chunk);
    void read_batch();

    bool may_use_file_;
    Batch oldest_;
    sys::Fd file_;
    std::uint64_t read_ = 0;
    std::uint64_t written_ = 0;
    Batch newest_;  ///< What the file had no room for.
};

}  // namespace agentbox::host
