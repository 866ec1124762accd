#include "helpers/proxy/java_store.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#include <array>
#include <cstdint>
#include <memory>

#include <boost/endian/conversion.hpp>

namespace agentbox::egress {
namespace {

template <class Number>
std::string big_endian(Number number) {
    boost::endian::native_to_big_inplace(number);
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

template <class Size>
std::string with_size(const std::string& bytes) {
    return big_endian(static_cast<Size>(bytes.size())) + bytes;
}

/// The format's own check: SHA-1 of the password in UTF-16, a fixed phrase, and the store.
std::string checksum_of_store(const std::string& store) {
    std::string text;
    for (const char letter : std::string_view{"changeit"}) text += big_endian<std::uint16_t>(letter);
    text += "Mighty Aphrodite" + store;
    std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
    ::EVP_Digest(text.data(), text.size(), digest.data(), nullptr, ::EVP_sha1(), nullptr);
    return {digest.begin(), digest.end()};
}

}  // namespace

std::string to_java_store(const std::string& certificates) {
    constexpr std::uint32_t magic = 0xFEEDFEED;
    constexpr std::uint32_t version = 2;
    constexpr std::uint32_t trusted_certificate = 2;
    constexpr std::uint64_t date = 0;
    const std::unique_ptr<BIO, decltype(&::BIO_free_all)> text{
        ::BIO_new_mem_buf(certificates.data(), static_cast<int>(certificates.size())), ::BIO_free_all};
    std::string entries;
    std::uint32_t count = 0;
    unsigned char* der = nullptr;
    for (long size = 0;
         ::PEM_bytes_read_bio(&der, &size, nullptr, PEM_STRING_X509, text.get(), nullptr, nullptr) == 1;) {
        entries += big_endian(trusted_certificate) +
                   with_size<std::uint16_t>("authority-" + std::to_string(++count)) + big_endian(date) +
                   with_size<std::uint16_t>("X.509") + with_size<std::uint32_t>({der, der + size});
        OPENSSL_free(der);
    }
    ::ERR_clear_error();  // OpenSSL records the end of the text as an error.
    const auto store = big_endian(magic) + big_endian(version) + big_endian(count) + entries;
    return store + checksum_of_store(store);
}

}  // namespace agentbox::egress
