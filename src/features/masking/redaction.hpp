#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/network.hpp>

#include "base/sys/immovable.hpp"
#include "base/sys/shared_library.hpp"

// The interface of redaction.so, which the library loads so that it need not link RE2.
namespace agentbox::egress {

inline constexpr char mask = '*';

class NonCopyable {
public:
    NonCopyable() = default;
    virtual ~NonCopyable() = default;
    AGENTBOX_IMMOVABLE(NonCopyable);
};

/// Replaces each byte of a match in one stream with `mask`, so that sizes do not change.
class Masker : public NonCopyable {
public:
    /// Returns the bytes that can go on. Unless it `flushes`, the last bytes are held back.
    virtual std::string pass(std::string_view piece, bool flushes) = 0;
};

class MaskerFactory : public NonCopyable {
public:
    /// Makes a masker for these values, and optionally for the patterns. The factory must outlive it.
    [[nodiscard]] virtual std::unique_ptr<Masker> make(const std::vector<std::string>& values,
                                                       bool with_patterns) const = 0;
};

/// The module's entry point. The caller owns the result. For a bad pattern, it returns null and sets `error`.
using MakeMaskerFactory = MaskerFactory*(const std::vector<std::string>& detect,
                                         const std::vector<std::string>& patterns, std::string& error);

/// A policy's data-loss rules, as they apply to what a cell returns.
class Redaction {
public:
    /// Throws PolicyError or HostError.
    explicit Redaction(const DataLoss& rules);

    [[nodiscard]] std::unique_ptr<Masker> masker(const std::vector<std::string>& secrets,
                                                 bool with_patterns) const {
        return factory_->make(secrets, with_patterns && redacts_);
    }

private:
    sys::SharedLibrary library_;
    std::unique_ptr<MaskerFactory> factory_;
    bool redacts_;
};

}  // namespace agentbox::egress
