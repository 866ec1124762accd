#pragma once

#include <string>

namespace agentbox::egress {

/// The certificates of a PEM text as a Java key store (JKS), with the usual password of a `cacerts` file.
std::string to_java_store(const std::string& certificates);

}  // namespace agentbox::egress
