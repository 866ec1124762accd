#include "helpers/proxy/tls.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include <array>
#include <cstdint>

#include <boost/endian/conversion.hpp>

#include <agentbox/error.hpp>

#include "base/net/address.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "model/egress/destination.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t most_issued = 256;
constexpr std::size_t longest_hello = std::size_t{64} * 1024;
constexpr std::size_t read_ahead = std::size_t{64} * 1024;
constexpr long clock_slack = 60;
constexpr std::string_view only_http1 = "\x08http/1.1";

void require_success(bool holds) {
    if (!holds) throw HostError{"OpenSSL could not set up TLS"};
}

template <class Value>
std::shared_ptr<Value> own(Value* made, void (*release)(Value*)) {
    require_success(made != nullptr);
    return {made, release};
}

const unsigned char* bytes_of(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

std::shared_ptr<SSL_CTX> make_context(const SSL_METHOD* method) {
    auto context = own(::SSL_CTX_new(method), ::SSL_CTX_free);
    require_success(::SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
    // Many peers close without ending TLS. HTTP's framing still reveals a truncated message, unless its body
    // ends at the close.
    ::SSL_CTX_set_options(context.get(),
                          SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    ::SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    ::SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
    ::SSL_CTX_set_num_tickets(context.get(), 0);
    ::SSL_CTX_set_read_ahead(context.get(), 1);
    ::SSL_CTX_set_default_read_buffer_len(context.get(), read_ahead);
    return context;
}

Tls make_tls(SSL_CTX* context) {
    Tls tls{::SSL_new(context), ::SSL_free};
    require_success(tls != nullptr);
    return tls;
}

std::string pem_of(X509* certificate) {
    const auto text = own(::BIO_new(::BIO_s_mem()), ::BIO_free_all);
    require_success(::PEM_write_bio_X509(text.get(), certificate) == 1);
    char* start = nullptr;
    const auto size = ::BIO_get_mem_data(text.get(), &start);
    return {start, static_cast<std::size_t>(size)};
}

std::shared_ptr<EVP_PKEY> make_key() {
    return own(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), ::EVP_PKEY_free);
}

int choose_protocol(SSL* /*tls*/, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
    const std::string_view names{reinterpret_cast<const char*>(offered), offered_size};
    for (const auto name : {only_http1, std::string_view{"\x08http/1.0"}}) {
        if (names.find(name) == std::string_view::npos) continue;
        *chosen = bytes_of(name.substr(1));
        *size = name.size() - 1;
        return SSL_TLSEXT_ERR_OK;
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

ServerVerifier::ServerVerifier(const std::string& more_authorities)
    : context_{make_context(::TLS_client_method())} {
    ::SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
    require_success(::SSL_CTX_set_default_verify_paths(context_.get()) == 1);
    require_success(::SSL_CTX_set_alpn_protos(context_.get(), bytes_of(only_http1), only_http1.size()) == 0);
    authorities_ = sys::try_read_file(::X509_get_default_cert_file()).value_or("") + "\n";
    if (more_authorities.empty()) return;

    // Each certificate is encoded again, since the file may also hold a private key, which a cell must not
    // get.
    const auto text =
        own(::BIO_new_mem_buf(more_authorities.data(), static_cast<int>(more_authorities.size())),
            ::BIO_free_all);
    const auto size_before = authorities_.size();
    while (auto* next = ::PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)) {
        const auto certificate = own(next, ::X509_free);
        require_success(::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context_.get()), next) == 1);
        authorities_ += pem_of(next);
    }
    if (authorities_.size() == size_before)
        throw PolicyError{"network.upstream_ca: it has no certificate in PEM"};
}

Tls ServerVerifier::for_host(const std::string& host) const {
    Tls tls = make_tls(context_.get());
    ::SSL_set_connect_state(tls.get());
    ::SSL_set_hostflags(tls.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (net::Address::parse(host)) {
        require_success(::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(tls.get()), host.c_str()) == 1);
    } else {
        require_success(::SSL_set1_host(tls.get(), host.c_str()) == 1 &&
                        ::SSL_set_tlsext_host_name(tls.get(), host.c_str()) == 1);
    }
    return tls;
}

CertificateAuthority::CertificateAuthority(std::chrono::seconds lifetime)
    : lifetime_{lifetime},
      key_{make_key()},
      servers_key_{make_key()},
      context_{make_context(::TLS_server_method())} {
    certificate_ = issue("");
    ::SSL_CTX_set_alpn_select_cb(context_.get(), choose_protocol, nullptr);
    ::SSL_CTX_set_cert_cb(context_.get(), choose_certificate, this);
}

/// Issues a certificate for a host. With no host, issues the authority's own.
std::shared_ptr<X509> CertificateAuthority::issue(const std::string& host) const {
    auto made = own(::X509_new(), ::X509_free);
    X509* const issuer = host.empty() ? made.get() : certificate_.get();
    std::uint64_t serial = 0;
    const auto name = host.empty() ? "agentbox cell authority" : host.substr(0, ub_common_name);
    require_success(::RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1 &&
                    ::X509_set_version(made.get(), X509_VERSION_3) == 1 &&
                    ::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(made.get()), serial | 1U) == 1 &&
                    ::X509_gmtime_adj(::X509_getm_notBefore(made.get()), -clock_slack) != nullptr &&
                    ::X509_gmtime_adj(::X509_getm_notAfter(made.get()), lifetime_.count() + clock_slack) !=
                        nullptr &&
                    ::X509_NAME_add_entry_by_txt(::X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                                                 bytes_of(name), -1, -1, 0) == 1 &&
                    ::X509_set_issuer_name(made.get(), ::X509_get_subject_name(issuer)) == 1 &&
                    ::X509_set_pubkey(made.get(), (host.empty() ? key_ : servers_key_).get()) == 1);
    const auto extend = [&](int kind, const std::string& value) {
        X509V3_CTX setting{};
        ::X509V3_set_ctx(&setting, issuer, made.get(), nullptr, nullptr, 0);
        const auto extension =
            own(::X509V3_EXT_conf_nid(nullptr, &setting, kind, value.c_str()), ::X509_EXTENSION_free);
        require_success(::X509_add_ext(made.get(), extension.get(), -1) == 1);
    };
    extend(NID_subject_key_identifier, "hash");
    extend(NID_basic_constraints, host.empty() ? "critical,CA:TRUE,pathlen:0" : "critical,CA:FALSE");
    extend(NID_key_usage, host.empty() ? "critical,keyCertSign" : "critical,digitalSignature");
    if (!host.empty()) {
        extend(NID_authority_key_identifier, "keyid");
        extend(NID_ext_key_usage, "serverAuth");
        extend(NID_subject_alt_name, (net::Address::parse(host) ? "IP:" : "DNS:") + host);
    }
    require_success(::X509_sign(made.get(), key_.get(), ::EVP_sha256()) > 0);
    return made;
}

std::string CertificateAuthority::to_pem() const {
    return pem_of(certificate_.get());
}

std::string CertificateAuthority::file_name() const {
    return sys::format("{:08x}.0", ::X509_subject_name_hash(certificate_.get()));
}

std::shared_ptr<X509> CertificateAuthority::certificate_for(const std::string& host) {
    const std::lock_guard lock{mutex_};
    if (issued_.size() >= most_issued) issued_.clear();
    auto& certificate = issued_[host];
    if (!certificate) certificate = issue(host);
    return certificate;
}

Tls CertificateAuthority::for_program(const std::string& host) {
    Tls tls = make_tls(context_.get());
    ::SSL_set_accept_state(tls.get());
    ::SSL_set_ex_data(tls.get(), 0, const_cast<std::string*>(&host));
    return tls;
}

int CertificateAuthority::choose_certificate(SSL* tls, void* authority) try {
    auto& self = *static_cast<CertificateAuthority*>(authority);
    const auto host =
        parse_host(server_name_of(tls)).value_or(*static_cast<const std::string*>(::SSL_get_ex_data(tls, 0)));
    return ::SSL_use_cert_and_key(tls, self.certificate_for(host).get(), self.servers_key_.get(), nullptr, 1);
} catch (const std::exception&) {
    return 0;
}

std::string server_name_of(SSL* tls) {
    const char* name = ::SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    return name == nullptr ? "" : name;
}

Hello read_hello(Stream& program) {
    static const auto context = make_context(::TLS_server_method());
    const Tls tls = make_tls(context.get());
    ::SSL_set_accept_state(tls.get());
    ::SSL_set_bio(tls.get(), ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_null()));
    Hello hello;
    const auto note_name = [](SSL* each, void* name) {
        *static_cast<std::optional<std::string>*>(name) = server_name_of(each);
        return 0;  // Ends the handshake.
    };
    ::SSL_set_cert_cb(tls.get(), note_name, &hello.server_name);
    for (int error = SSL_ERROR_WANT_READ;
         error == SSL_ERROR_WANT_READ && hello.bytes.size() < longest_hello;) {
        std::array<char, 4096> piece{};
        const auto count = program.read(piece);
        if (count == 0) break;
        hello.bytes.append(piece.data(), count);
        require_success(::BIO_write(::SSL_get_rbio(tls.get()), piece.data(), static_cast<int>(count)) > 0);
        ::ERR_clear_error();
        error = ::SSL_get_error(tls.get(), ::SSL_do_handshake(tls.get()));
    }
    return hello;
}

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
