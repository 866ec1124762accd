#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <agentbox/units.hpp>

// Destinations for audit records and incidents. docs/reference/audit.md and docs/reference/violations.md give
// the formats.
namespace agentbox {

struct AuditLog {
    /// How code, input, output, files and variables are recorded.
    enum class Content : std::uint8_t { full, hashes };

    std::filesystem::path path{};  ///< Empty for no log.
    std::filesystem::path key{};   ///< An Ed25519 private key in PEM, to sign each record.
    Content content = Content::full;
    ByteSize rotate_at = mebibytes(256);
};

struct Webhook {
    std::string url{};           ///< Empty for none.
    std::string secret{};        ///< Signs each request.
    std::filesystem::path ca{};  ///< Certificates in PEM, trusted in place of the system's.
};

inline constexpr const char* system_log = "/dev/log";

}  // namespace agentbox
