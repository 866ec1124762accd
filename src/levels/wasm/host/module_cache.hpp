#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace agentbox::levels {

/// One compiled module's place in the cache. A cell gets a copy, and never sees the place.
class CachedModule {
public:
    CachedModule(const std::filesystem::path& folder, std::string_view all_that_made_it);

    /// Nothing if it is missing or damaged.
    [[nodiscard]] std::optional<std::string> load() const;

    /// The oldest make room for it. If it cannot be written, it is compiled again next time.
    void keep(std::string_view module) const noexcept;

private:
    std::filesystem::path file_;
};

}  // namespace agentbox::levels
