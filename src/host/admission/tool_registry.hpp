#pragma once

#include <atomic>
#include <optional>
#include <string>

#include <agentbox/grants.hpp>

namespace agentbox::host {

/// A Sandbox's registered tools, as a lock-free, append-only list, because a fork could inherit a held lock.
/// The newest entry for a name wins.
class ToolRegistry {
public:
    ToolRegistry() = default;
    ToolRegistry(const ToolRegistry&) = delete;
    ToolRegistry& operator=(const ToolRegistry&) = delete;
    ToolRegistry(ToolRegistry&&) = delete;
    ToolRegistry& operator=(ToolRegistry&&) = delete;
    ~ToolRegistry();

    /// An empty `manifest` unregisters the name.
    void set(const std::string& name, std::optional<Manifest> manifest);

    /// Throws PolicyError for an unknown name. The manifest lasts as long as the registry.
    [[nodiscard]] const Manifest& at(const std::string& name) const;

private:
    struct Node {
        std::string name;
        std::optional<Manifest> manifest;
        const Node* older;
    };

    [[nodiscard]] const Node* find(const std::string& name) const;

    std::atomic<const Node*> newest_ = nullptr;
};

}  // namespace agentbox::host
