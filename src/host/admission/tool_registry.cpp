#include "host/admission/tool_registry.hpp"

#include <utility>
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"

namespace agentbox::host {

ToolRegistry::~ToolRegistry() {
    for (const Node* node = newest_; node != nullptr;) delete std::exchange(node, node->older);
}

void ToolRegistry::set(const std::string& name, std::optional<Manifest> manifest) {
    if (const Node* known = find(name); known != nullptr && known->manifest == manifest) return;
    auto* node = new Node{name, std::move(manifest), newest_};
    while (!newest_.compare_exchange_weak(node->older, node)) {
    }
}

const Manifest& ToolRegistry::at(const std::string& name) const {
    if (const Node* known = find(name); known != nullptr) {
        if (const auto& manifest = known->manifest) return *manifest;
    }
    // A model may have chosen the name and may see the error, so the error lists no other tools.
    throw PolicyError{sys::format("tool: {} is not registered, so it gets nothing", sys::quoted(name))};
}

const ToolRegistry::Node* ToolRegistry::find(const std::string& name) const {
    const Node* node = newest_;
    while (node != nullptr && node->name != name) node = node->older;
    return node;
}

}  // namespace agentbox::host
