#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>

namespace agentbox {

/// Something that a scan saw in the code.
struct Finding {
    enum class Category : std::uint8_t {
        network,
        path,
        subprocess,
        install,
        obfuscation,
        resource,
        credential,
        unparsed
    };
    enum class Action : std::uint8_t { flag, block };

    Category category = Category::unparsed;
    Action action = Action::flag;  ///< What happens under scan.mode = "block".
    std::uint64_t line = 1;
    std::string reason{};  ///< One line. May quote the code, but never a credential.
    std::string hint{};

    bool operator==(const Finding&) const = default;
};

AGENTBOX_API std::string_view to_string(Finding::Category category);
AGENTBOX_API std::string_view to_string(Finding::Action action);

struct AGENTBOX_API ScanReport {
    std::vector<Finding> findings{};         ///< Sorted by line.
    std::string method{};                    ///< How the code was read: "parser", "tokens" or "text".
    std::vector<Finding::Category> rules{};  ///< The categories that `method` can detect.
    std::optional<bool> approved{};          ///< The answer of Options::review, if it was asked.

    [[nodiscard]] bool blocks() const;
    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

}  // namespace agentbox
