#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::dockerfile {

/// The rules of a .dockerignore. Paths are relative to the context, and normal.
class IgnoreRules {
public:
    explicit IgnoreRules(std::string_view bytes = {});

    /// The last rule that matches the path, or a folder around it, decides.
    [[nodiscard]] bool ignores(std::string_view path) const;

    /// Whether a rule with "!" could bring back something in an ignored folder.
    [[nodiscard]] bool may_keep_part_of(std::string_view folder) const;

private:
    struct Rule {
        std::vector<std::string> parts;
        bool is_exception = false;
    };

    std::vector<Rule> rules_;
};

}  // namespace agentbox::dockerfile
