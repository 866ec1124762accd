#include "engine/deletion_header.hpp"

#include <charconv>
#include <numeric>

#include <agentbox/error.hpp>

#include "protocol/cell_messages.hpp"
#include "sys/format.hpp"
#include "sys/text.hpp"

namespace agentbox::engine {
namespace {

constexpr std::size_t tar_block = 512;
constexpr std::size_t size_at = 124;
constexpr std::size_t checksum_at = 148;
constexpr std::size_t type_at = 156;
constexpr std::size_t magic_at = 257;
constexpr std::size_t length_digits = 10;
constexpr std::string_view deletions_key = " comment=agentbox-deleted:";
constexpr std::size_t largest_deletions = 4 * protocol::most_name_bytes;

}  // namespace

std::string deletion_header(const std::vector<std::string>& paths) {
    if (paths.empty()) return {};
    std::string list;
    for (const auto& path : paths) list += path + '\0';
    std::string record = sys::format("{}{}\n", deletions_key, sys::to_hex(list));
    if (record.size() > largest_deletions) throw RunError{"too many files have been deleted"};
    // A record starts with its own length, those digits included.
    auto length = record.size();
    while (length != record.size() + std::to_string(length).size()) ++length;
    record.insert(0, std::to_string(length));

    std::string header(tar_block, '\0');
    const auto put = [&](std::size_t at, std::string_view text) { header.replace(at, text.size(), text); };
    put(0, "pax_global_header");
    for (const std::size_t at : {100, 108, 116, 136}) put(at, "0000000");  // Mode, owner, group and time.
    put(size_at, sys::format("{:011o}", record.size()));
    put(type_at, "g");
    put(magic_at, {"ustar\00000", 8});
    put(checksum_at, "        ");
    put(checksum_at, sys::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)) + '\0');
    record.append((tar_block - (record.size() % tar_block)) % tar_block, '\0');
    return header + record;
}

std::size_t deletion_header_size(std::string_view start) {
    if (start.size() <= tar_block || start[type_at] != 'g' ||
        start.substr(tar_block).find(deletions_key) > length_digits)
        return 0;
    const auto digits = start.substr(size_at, 11);
    std::size_t size = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), size, 8);
    return tar_block + std::min(size, largest_deletions + length_digits);
}

std::string deleted_paths(std::string_view start) {
    const auto size = deletion_header_size(start);
    if (size == 0) return {};
    const auto first = start.find(deletions_key, tar_block) + deletions_key.size();
    const bool is_whole = first < size && size <= start.size() && start[size - 1] == '\n';
    auto paths = is_whole ? sys::from_hex(start.substr(first, size - 1 - first)) : std::nullopt;
    if (!paths) throw RunError{"its list of deleted files is cut short or damaged"};
    return std::move(*paths);
}

}  // namespace agentbox::engine
