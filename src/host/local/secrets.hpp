#pragma once

#include <map>
#include <string>
#include <vector>

#include <agentbox/sandbox.hpp>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/proxy_messages.hpp"

namespace agentbox::host {

/// One task's values, for the proxy and for the files in /config.
struct TaskSecrets {
    std::vector<protocol::SecretValue> values;
    std::vector<protocol::PutSecret> files;
};

/// Finds the values of a policy's secrets. No error of its own has one in it.
class SecretSources {
public:
    /// Throws PolicyError unless each secret has exactly one source, and a stored one can be read.
    SecretSources(std::map<std::string, Secret> secrets, std::map<std::string, SecretCallback> callbacks);

    /// Each is read or minted anew. Throws PolicyError, or what a callback throws.
    [[nodiscard]] TaskSecrets fetch(const Job& job) const;

private:
    std::map<std::string, Secret> secrets_;
    std::map<std::string, SecretCallback> callbacks_;
};

}  // namespace agentbox::host
