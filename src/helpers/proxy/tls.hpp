#pragma once

#include <openssl/ssl.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

/// Makes TLS connections to real servers, and verifies their certificates.
class ServerVerifier {
public:
    /// Throws PolicyError. `more_authorities` is PEM, or empty.
    explicit ServerVerifier(const std::string& more_authorities);

    [[nodiscard]] Tls for_host(const std::string& host) const;

    /// The trusted certificates in PEM: the system's, and `more_authorities`.
    [[nodiscard]] const std::string& authorities() const { return authorities_; }

private:
    std::shared_ptr<SSL_CTX> context_;
    std::string authorities_;
};

/// One cell's certificate authority. Its key is never written anywhere, and ends with the cell's proxy.
class CertificateAuthority {
public:
    explicit CertificateAuthority(std::chrono::seconds lifetime);

    [[nodiscard]] std::string to_pem() const;

    /// The name under which OpenSSL looks for its certificate in a folder.
    [[nodiscard]] std::string file_name() const;

    /// Makes the server side of the program's TLS. The certificate is for whatever name the program gives, so
    /// that it can read a refusal, and otherwise for `host`, which must outlive the handshake.
    [[nodiscard]] Tls for_program(const std::string& host);

    std::shared_ptr<X509> certificate_for(const std::string& host);

private:
    static int choose_certificate(SSL* tls, void* authority);
    [[nodiscard]] std::shared_ptr<X509> issue(const std::string& host) const;

    std::chrono::seconds lifetime_;
    std::shared_ptr<EVP_PKEY> key_;
    std::shared_ptr<EVP_PKEY> servers_key_;
    std::shared_ptr<X509> certificate_;
    std::shared_ptr<SSL_CTX> context_;
    std::mutex mutex_;
    std::map<std::string, std::shared_ptr<X509>> issued_;
};

/// The server name (SNI) that the program gave, or "".
std::string server_name_of(SSL* tls);

/// Reads a ClientHello without answering it.
struct Hello {
    std::string bytes;
    std::optional<std::string> server_name;  ///< Nothing if the bytes are not TLS.
};
Hello read_hello(Stream& program);

/// The certificates of a PEM text as a Java key store (JKS), with the usual password of a `cacerts` file.
std::string to_java_store(const std::string& certificates);

}  // namespace agentbox::egress
