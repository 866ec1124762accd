#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The interface of redaction.so, which the library loads so that it need not link RE2.
namespace agentbox::egress {

inline constexpr char mask = '*';

class Interface {
public:
    Interface() = default;
    Interface(const Interface&) = delete;
    Interface& operator=(const Interface&) = delete;
    Interface(Interface&&) = delete;
    Interface& operator=(Interface&&) = delete;
    virtual ~Interface() = default;
};

/// Replaces each byte of a match in one stream with `mask`, so that sizes do not change.
class Masker : public Interface {
public:
    /// Returns the bytes that can go on. Unless it `flushes`, the last bytes are held back.
    virtual std::string pass(std::string_view piece, bool settles) = 0;
};

class Maskers : public Interface {
public:
    /// Makes a masker for these values, and optionally for the patterns. The factory must outlive it.
    [[nodiscard]] virtual std::unique_ptr<Masker> make(const std::vector<std::string>& values,
                                                       bool with_patterns) const = 0;
};

/// The module's entry point. The caller owns the result. For a bad pattern, it returns null and sets `error`.
using MakeMaskers = Maskers*(const std::vector<std::string>& detect, const std::vector<std::string>& patterns,
                             std::string& error);

}  // namespace agentbox::egress
