#pragma once

#include <atomic>
#include <optional>
#include <string>

#include <agentbox/grants.hpp>

namespace agentbox::host {

/// A Sandbox's registered tools. It has no lock, which a fork could inherit held, so it only ever grows.
class ToolRegistry {
public:
    ToolRegistry() = default;
    ToolRegistry(const ToolRegistry&) = delete;
    ToolRegistry& operator=(const ToolRegistry&) = delete;
    ToolRegistry(ToolRegistry&&) = delete;
    ToolRegistry& operator=(ToolRegistry&&) = delete;
    ~ToolRegistry();

    /// With no manifest, the name is unknown from then on.
    void set(const std::string& name, std::optional<Manifest> manifest);

    /// Throws PolicyError for an unknown name. It lasts as long as this does.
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
