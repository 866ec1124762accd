#include "features/overlay/binary_patch.hpp"

#include <zlib.h>

#include <agentbox/error.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/git_messages.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/shared_library.hpp"

namespace agentbox::overlay {
namespace {

crypto::Hash start_blob_hash(std::uint64_t size, std::size_t id_size) {
    crypto::Hash hash{protocol::git_hash_algorithm(id_size)};
    hash.add(sys::format("blob {}{}", size, '\0'));
    return hash;
}

std::optional<std::string> try_deflate(std::string_view bytes) {
    const auto& zlib = sys::loaded_zlib();
    if (!zlib) return std::nullopt;
    uLongf size = zlib.find<decltype(::compressBound)>("compressBound")(bytes.size());
    std::string packed(size, '\0');
    const int status = zlib.find<decltype(::compress2)>("compress2")(
        reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
        bytes.size(), Z_BEST_SPEED);
    if (status != Z_OK) return std::nullopt;
    packed.resize(size);
    return packed;
}

/// A line is a letter for the number of bytes, and then five digits for each four of them.
void append_base85_line(std::string& text, std::string_view bytes) {
    constexpr std::string_view digits =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    text += digits[digits.find('A') + bytes.size() - 1];
    for (std::size_t at = 0; at < bytes.size(); at += 4) {
        std::uint32_t group = 0;
        for (auto each = at; each < at + 4; ++each)
            group = (group << 8U) | (each < bytes.size() ? static_cast<unsigned char>(bytes[each]) : 0U);
        text.append(5, '0');
        for (auto digit = text.rbegin(); group != 0; group /= digits.size())
            *digit++ = digits[group % digits.size()];
    }
    text += '\n';
}

}  // namespace

std::optional<std::string> try_blob_id(std::string_view bytes, std::size_t id_size) try {
    auto hash = start_blob_hash(bytes.size(), id_size);
    hash.add(bytes);
    return hash.finish();
} catch (const HostError&) {
    return std::nullopt;
}

std::optional<std::string> try_blob_id(const HostFile& host, std::size_t id_size) try {
    const sys::Fd file =
        sys::try_open_beneath(host.parent.get(), host.name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (!file) return std::nullopt;
    const auto status = sys::status_of(file.get());
    if (!S_ISREG(status.st_mode)) return std::nullopt;
    auto hash = start_blob_hash(status.st_size, id_size);
    for (auto left = status.st_size; left > 0;) {
        const auto piece = sys::read_all(file.get(), protocol::chunk_size);
        if (piece.empty()) return std::nullopt;
        hash.add(piece);
        left -= static_cast<off_t>(piece.size());
    }
    return hash.finish();
} catch (const HostError&) {
    return std::nullopt;
}

std::optional<std::string> try_binary_hunk(std::string_view bytes) {
    constexpr std::size_t line_bytes = 52;
    const auto packed = try_deflate(bytes);
    if (!packed) return std::nullopt;
    auto text = sys::format("GIT binary patch\nliteral {}\n", bytes.size());
    for (std::size_t at = 0; at < packed->size(); at += line_bytes)
        append_base85_line(text, std::string_view{*packed}.substr(at, line_bytes));
    return text + '\n';
}

}  // namespace agentbox::overlay
