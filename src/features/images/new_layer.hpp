#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/crypto/crypto.hpp"
#include "features/images/store.hpp"
#include "features/images/unpack_cell.hpp"

namespace agentbox::images {

/// A layer on its way into the store. The host hashes the stream, and a cell that sees nothing else unpacks
/// it. So a stream that takes that cell over can spoil only the layer of its own digest.
class NewLayer {
public:
    enum class Format : bool { tar, tree };

    /// `room` is the most that its files may take.
    NewLayer(const StoreLock& lock, const Policy& policy, Format format, std::uint64_t room);

    void write(std::string_view bytes);

    /// Stores it, unless it has another digest than `expected`, which is a PolicyError. Returns the digest.
    std::string finish(const std::optional<std::string>& expected = {});

private:
    WorkFolder work_;
    std::filesystem::path folder_;
    std::uint64_t room_;
    std::uint64_t stream_left_;
    crypto::Sha256 hash_;
    std::optional<UnpackCell> cell_;
};

/// The most bytes that a stream may have, if its files are to fit in `room`.
std::uint64_t longest_stream_for(std::uint64_t room);

[[noreturn]] void refuse_as_too_large();

}  // namespace agentbox::images
