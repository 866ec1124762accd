#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

// What redaction.so offers the library, which does not link RE2 itself.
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

/// Puts a mask over each byte of a match in one stream, so no size changes.
class Masker : public Interface {
public:
    /// Returns what can go on. Unless it `settles`, the end is held back.
    virtual std::string pass(std::string_view piece, bool settles) = 0;
};

class Maskers : public Interface {
public:
    /// For these values, and for the patterns too if asked. This must outlive it.
    [[nodiscard]] virtual std::unique_ptr<Masker> make(const std::vector<std::string>& values,
                                                       bool with_patterns) const = 0;
};

/// The caller owns what it returns. Null, with `error` set, for a bad pattern.
using MakeMaskers = Maskers*(const std::vector<std::string>& detect, const std::vector<std::string>& patterns,
                             std::string& error);

}  // namespace agentbox::egress
