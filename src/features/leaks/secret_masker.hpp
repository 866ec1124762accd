#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::egress {

/// The forms in which a server may echo a value: as it is, escaped, or in base64.
std::vector<std::string> encodings_of(const std::string& value);

/// Masks exact texts in a stream. It holds back only trailing bytes that could begin a match, so streamed
/// events are not delayed.
class SecretMasker {
public:
    explicit SecretMasker(std::vector<std::string> texts) : texts_{std::move(texts)} {}

    /// Returns the masked bytes that can go on. The view is valid until the next call, and no longer than
    /// `piece`.
    std::string_view pass(std::string_view piece, bool flushes);

private:
    std::vector<std::string> texts_;
    std::string held_;
    std::size_t masked_in_held_ = 0;
    std::string passing_;
};

}  // namespace agentbox::egress
