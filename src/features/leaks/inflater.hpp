#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

struct z_stream_s;  // NOLINT(readability-identifier-naming)

namespace agentbox::egress {

/// Decompresses one gzip member or zlib stream as it arrives, in constant memory.
class Inflater {
public:
    enum class State : std::uint8_t { going, ended, failed };

    Inflater();

    /// Consumes the bytes at the front of `compressed` that belong to the stream, and passes the output to
    /// `take`.
    State inflate(std::string_view& compressed, const std::function<void(std::string_view)>& take);

private:
    std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
};

}  // namespace agentbox::egress
