#pragma once

#include <cstdio>
#include <memory>
#include <optional>

#include "cli/line_reader.hpp"

namespace agentbox::cli {

/// The jobs that an earlier batch could not run. They wait in a temporary file, since there may be any number
/// of them, and a pipe cannot be read twice.
class RetryQueue {
public:
    /// Add every job before taking the first.
    void add(const Line& job);
    std::optional<Line> take();

private:
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
    std::uint64_t added_ = 0;
    std::uint64_t taken_ = 0;
};

}  // namespace agentbox::cli
