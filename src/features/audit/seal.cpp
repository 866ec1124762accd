#include "features/audit/seal.hpp"

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::audit {
namespace {

constexpr std::string_view seal_start = R"(,"seq":)";
constexpr std::size_t hash_digits = 64;

std::string hashed_fields(const Seal& seal) {
    return sys::format(R"({}{},"prev":"{}"{})", seal_start, seal.head.seq, seal.prev,
                       seal.key.empty() ? "" : sys::format(R"(,"key":"{}")", seal.key));
}

std::string last_fields(const Seal& seal) {
    return sys::format(R"(,"hash":"{}"{}}})", seal.head.hash,
                       seal.key.empty() ? "" : sys::format(R"(,"signature":"{}")", seal.signature));
}

/// The prefix keeps this signature from being valid for anything else that the key signs.
std::string signed_message(const Seal& seal) {
    return "agentbox-audit-1:" + seal.head.hash;
}

bool is_hash(std::string_view text) {
    return text.size() == hash_digits && sys::from_hex(text);
}

}  // namespace

bool is_start_of_line(std::string_view text) {
    text = text.substr(0, text.find_last_not_of('\0') + 1);
    return text.starts_with(line_start) || line_start.starts_with(text);
}

std::string Head::to_string() const {
    return sys::format("{}:{}", seq, hash);
}

Head parse_head(std::string_view text) {
    const auto typed = sys::lowercase(sys::trim(text));
    Head head{sys::leading_number(typed).value_or(0), typed.substr(typed.find(':') + 1)};
    if (is_hash(head.hash) && head.to_string() == typed) return head;
    throw PolicyError{
        sys::format("{} is not a head; give NUMBER:HASH, as audit verify prints it", sys::quoted(text))};
}

std::string_view Seal::hashed_part(std::string_view line) const {
    return line.substr(0, line.size() - last_fields(*this).size());
}

bool Seal::has_good_signature() const {
    return crypto::is_signed_by(key, signed_message(*this), signature);
}

Head add_seal(std::string& line, const Head& previous, const crypto::SigningKey* key) {
    Seal seal{{previous.seq + 1, ""}, previous.hash, key == nullptr ? "" : key->public_key()};
    line += hashed_fields(seal);
    seal.head.hash = crypto::sha256(line);
    if (key != nullptr) seal.signature = key->sign(signed_message(seal));
    line += last_fields(seal) + "\n";
    return seal.head;
}

std::optional<Seal> read_seal(std::string_view line) {
    const auto start = line.rfind(seal_start);
    if (start == std::string_view::npos || line.size() - start > Seal::longest) return std::nullopt;
    const auto text = line.substr(start);
    const auto field = [&](std::string_view name) {
        const auto label = sys::format(R"(,"{}":")", name);
        const auto at = text.find(label);
        const auto rest = at == std::string_view::npos ? "" : text.substr(at + label.size());
        return std::string{rest.substr(0, rest.find('"'))};
    };
    const Seal seal{{sys::leading_number(text.substr(seal_start.size())).value_or(0), field("hash")},
                    field("prev"),
                    field("key"),
                    field("signature")};
    const bool is_exact = hashed_fields(seal) + last_fields(seal) == text && is_hash(seal.head.hash) &&
                          is_hash(seal.prev) && (seal.key.empty() || is_hash(seal.key));
    return is_exact ? std::optional{seal} : std::nullopt;
}

}  // namespace agentbox::audit
