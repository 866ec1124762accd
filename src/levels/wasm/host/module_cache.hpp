#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace agentbox::levels {

/// One compiled module's entry in the cache. A cell gets a copy, and never sees the cache.
class CachedModule {
public:
    CachedModule(const std::filesystem::path& folder, std::string_view cache_key);

    /// Nothing if it is missing or damaged.
    [[nodiscard]] std::optional<std::string> load() const;

    /// Stores the module, evicting the oldest entries. If that fails, the module is compiled again next time.
    void keep(std::string_view module) const noexcept;

private:
    std::filesystem::path file_;
};

}  // namespace agentbox::levels
