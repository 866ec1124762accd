#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

// Hashes and signatures, from OpenSSL's libcrypto. Helpers link it. The library loads it at first use, so
// that a plain call does not need it. Hashes, public keys and signatures are in hex.
namespace agentbox::crypto {

class Hash {
public:
    /// `algorithm` is OpenSSL's name for it.
    explicit Hash(const char* algorithm);
    void add(std::string_view bytes);

    /// Returns the hash of all that has been added. Call it once.
    std::string finish();

private:
    std::shared_ptr<void> context_;
};

struct Sha256 : Hash {
    Sha256() : Hash{"SHA256"} {}
};

std::string sha256(std::string_view bytes);

/// Returns a hash as raw bytes, for formats that are not ours. `algorithm` is OpenSSL's name for it.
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

/// Reads the public key from a PEM file, which may hold the private key instead.
std::string load_public_key(const std::filesystem::path& file);

bool is_signed_by(std::string_view public_key, std::string_view message, std::string_view signature);

}  // namespace agentbox::crypto
