#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/grants.hpp>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace agentbox::cli {

/// The options that every command shares. They override the policy's file.
class PolicyFlags {
public:
    void add_to(CLI::App& command);

    /// Only --policy and --set.
    void add_file_to(CLI::App& command);

    [[nodiscard]] Policy to_policy() const;

    /// The same, but from the `task` preset unless another than the default is named.
    [[nodiscard]] Policy to_policy_for_images() const;

    /// The same, but from the `large` preset unless a file or a preset is given.
    [[nodiscard]] Policy to_policy_for_interpreter() const;

    /// Whether limits.timeout is only that of the preset, since neither the file nor an option sets it.
    [[nodiscard]] bool leaves_timeout_unset(const Policy& policy) const;

    /// The policy of the file alone, and then the policy with the other options applied.
    [[nodiscard]] Sources sources() const;

private:
    std::optional<std::string> file_;
    std::vector<std::string> overrides_;
    std::vector<std::string> read_;
    std::vector<std::string> write_;
    std::vector<std::string> allow_;
    std::vector<std::string> variables_;
};

/// An option that may be given several times. Unlike CLI11's own lists, it never takes a value apart.
void add_repeatable(CLI::App& command, const char* flag, const char* value_name,
                    const std::function<void(const std::string&)>& take, const char* help);

template <class Item>
auto append_to(std::vector<Item>& list) {
    return [&list](const std::string& value) { list.emplace_back(value); };
}

void add_preload(CLI::App& command, std::vector<std::string>& modules);

}  // namespace agentbox::cli
