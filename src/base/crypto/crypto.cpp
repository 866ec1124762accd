#include "base/crypto/crypto.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/shared_library.hpp"
#include "base/sys/text.hpp"

namespace agentbox::crypto {
namespace {

constexpr std::size_t key_size = 32;
constexpr std::size_t signature_size = 64;
constexpr std::size_t largest_key_file = 65'536;

#ifdef AGENTBOX_LINKS_LIBCRYPTO
#define CRYPTO(function) ::function
#else
/// libcrypto is never unloaded or cleaned up, since a record may be written while the host exits.
const sys::SharedLibrary& libcrypto() {
    static const auto* const library = [] {
        auto loaded = std::make_unique<sys::SharedLibrary>("libcrypto.so.3", "OPENSSL_init_crypto");
        if (!*loaded) throw HostError{"an audit log needs OpenSSL 3's libcrypto.so.3; install libssl3"};
        loaded->find<decltype(OPENSSL_init_crypto)>("OPENSSL_init_crypto")(OPENSSL_INIT_NO_ATEXIT, nullptr);
        return loaded.release();
    }();
    return *library;
}

#define CRYPTO(function) libcrypto().find<decltype(function)>(#function)
#endif

void check(bool succeeded, std::string_view action) {
    if (!succeeded) throw HostError{sys::format("OpenSSL could not {}", action)};
}

const unsigned char* bytes_of(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* room_in(std::string& text) {
    return reinterpret_cast<unsigned char*>(text.data());
}

std::shared_ptr<EVP_MD_CTX> new_context() {
    std::shared_ptr<EVP_MD_CTX> context{CRYPTO(EVP_MD_CTX_new)(), CRYPTO(EVP_MD_CTX_free)};
    check(context != nullptr, "allocate memory");
    return context;
}

enum class Half : bool { either, secret };

std::shared_ptr<EVP_PKEY> load_key(const std::filesystem::path& file, Half half) {
    std::string pem;
    try {
        pem = sys::plain_text(
            sys::read_all(sys::open_path(sys::resolve_existing(file), O_RDONLY).get(), largest_key_file));
    } catch (const std::system_error& error) {
        throw PolicyError{
            sys::format("cannot read {}: {}", sys::quoted(file.native()), error.code().message())};
    }
    const auto parse = [&](auto* read) {
        const std::shared_ptr<BIO> source{CRYPTO(BIO_new_mem_buf)(pem.data(), static_cast<int>(pem.size())),
                                          CRYPTO(BIO_free)};
        const auto no_password = [](char*, int, int, void*) { return -1; };
        return std::shared_ptr<EVP_PKEY>{read(source.get(), nullptr, no_password, nullptr),
                                         CRYPTO(EVP_PKEY_free)};
    };
    auto key = parse(CRYPTO(PEM_read_bio_PrivateKey));
    if (!key && half == Half::either) key = parse(CRYPTO(PEM_read_bio_PUBKEY));
    CRYPTO(ERR_clear_error)();  // The host may share this library, and would take the errors for its own.
    if (key && CRYPTO(EVP_PKEY_get_base_id)(key.get()) == EVP_PKEY_ED25519) return key;
    throw PolicyError{
        sys::format("{} is not an Ed25519 {}key in PEM with no password; make one with: openssl genpkey "
                    "-algorithm ed25519",
                    sys::quoted(file.native()), half == Half::secret ? "private " : "")};
}

std::string public_half(const EVP_PKEY* key) {
    std::string raw(key_size, '\0');
    std::size_t size = raw.size();
    check(CRYPTO(EVP_PKEY_get_raw_public_key)(key, room_in(raw), &size) == 1, "read a public key");
    return sys::to_hex(raw);
}

}  // namespace

Hash::Hash(const char* algorithm) {
    const auto context = new_context();
    check(CRYPTO(EVP_DigestInit_ex)(context.get(), CRYPTO(EVP_get_digestbyname)(algorithm), nullptr) == 1,
          "hash");
    context_ = context;
}

void Hash::add(std::string_view bytes) {
    check(CRYPTO(EVP_DigestUpdate)(static_cast<EVP_MD_CTX*>(context_.get()), bytes.data(), bytes.size()) == 1,
          "hash");
}

std::string Hash::finish() {
    std::string hash(EVP_MAX_MD_SIZE, '\0');
    unsigned size = 0;
    check(CRYPTO(EVP_DigestFinal_ex)(static_cast<EVP_MD_CTX*>(context_.get()), room_in(hash), &size) == 1,
          "hash");
    return sys::to_hex(hash.substr(0, size));
}

std::string sha256(std::string_view bytes) {
    Sha256 hash;
    hash.add(bytes);
    return hash.finish();
}

std::string raw_digest(const char* algorithm, std::string_view bytes) {
    std::string hash(EVP_MAX_MD_SIZE, '\0');
    std::size_t size = 0;
    check(CRYPTO(EVP_Q_digest)(nullptr, algorithm, nullptr, bytes.data(), bytes.size(), room_in(hash),
                               &size) == 1,
          "compute a hash");
    return hash.substr(0, size);
}

SigningKey::SigningKey(const std::filesystem::path& file)
    : key_{load_key(file, Half::secret)}, public_key_{public_half(static_cast<EVP_PKEY*>(key_.get()))} {}

std::string SigningKey::sign(std::string_view message) const {
    const auto context = new_context();
    std::string signature(signature_size, '\0');
    std::size_t size = signature.size();
    auto* key = static_cast<EVP_PKEY*>(key_.get());
    check(CRYPTO(EVP_DigestSignInit)(context.get(), nullptr, nullptr, nullptr, key) == 1 &&
              CRYPTO(EVP_DigestSign)(context.get(), room_in(signature), &size, bytes_of(message),
                                     message.size()) == 1,
          "sign");
    return sys::to_hex(signature);
}

std::string load_public_key(const std::filesystem::path& file) {
    return public_half(load_key(file, Half::either).get());
}

bool is_signed_by(std::string_view public_key, std::string_view message, std::string_view signature) {
    const auto raw_key = sys::from_hex(public_key).value_or("");
    const auto raw_signature = sys::from_hex(signature).value_or("");
    const std::shared_ptr<EVP_PKEY> key{
        CRYPTO(EVP_PKEY_new_raw_public_key)(EVP_PKEY_ED25519, nullptr, bytes_of(raw_key), raw_key.size()),
        CRYPTO(EVP_PKEY_free)};
    const auto context = new_context();
    const bool holds =
        key && CRYPTO(EVP_DigestVerifyInit)(context.get(), nullptr, nullptr, nullptr, key.get()) == 1 &&
        CRYPTO(EVP_DigestVerify)(context.get(), bytes_of(raw_signature), raw_signature.size(),
                                 bytes_of(message), message.size()) == 1;
    CRYPTO(ERR_clear_error)();
    return holds;
}

}  // namespace agentbox::crypto
