#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

// Hashes and signatures, from OpenSSL's libcrypto. Helpers link it. The library loads it at first use, so
// that a plain call does not need it. Hashes, public keys and signatures are in hex.
namespace agentbox::crypto {

class Sha256 {
public:
    Sha256();
    void add(std::string_view bytes);

    /// Of all that has been added. Call it once.
    std::string finish();

private:
    std::shared_ptr<void> context_;
};

std::string sha256(std::string_view bytes);

/// The bytes of a hash by OpenSSL's name for it, for formats that are not ours.
std::string raw_digest(const char* algorithm, std::string_view bytes);

class SigningKey {
public:
    /// Throws PolicyError unless the file has an Ed25519 private key in PEM, with no password.
    explicit SigningKey(const std::filesystem::path& file);

    [[nodiscard]] const std::string& public_key() const { return public_key_; }
    [[nodiscard]] std::string sign(std::string_view message) const;

private:
    std::shared_ptr<void> key_;
    std::string public_key_;
};

/// From a PEM file with either half of the pair.
std::string load_public_key(const std::filesystem::path& file);

bool is_signed_by(std::string_view public_key, std::string_view message, std::string_view signature);

}  // namespace agentbox::crypto
