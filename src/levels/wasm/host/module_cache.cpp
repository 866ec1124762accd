#include "levels/wasm/host/module_cache.hpp"

#include <unistd.h>

#include <map>

#include <agentbox/units.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "levels/cache.hpp"

namespace agentbox::levels {
namespace {

constexpr std::size_t hash_size = 64;
constexpr std::uint64_t most_bytes = mebibytes(512).bytes;
constexpr std::size_t most_modules = 1000;

void make_room(const std::filesystem::path& folder) {
    std::multimap<std::int64_t, std::pair<std::filesystem::path, off_t>, std::greater<>> newest_first;
    for (const auto& name : sys::list_folder(folder)) {
        if (const auto status = sys::try_status(folder / name))
            newest_first.emplace(sys::nanoseconds_of(status->st_mtim),
                                 std::pair{folder / name, status->st_size});
    }
    std::uint64_t bytes = 0;
    std::size_t modules = 0;
    for (const auto& [time, file] : newest_first) {
        bytes += file.second;
        if (++modules > most_modules || bytes > most_bytes) ::unlink(file.first.c_str());
    }
}

}  // namespace

CachedModule::CachedModule(const std::filesystem::path& folder, std::string_view cache_key)
    : file_{folder / "modules" / crypto::sha256(cache_key)} {}

std::optional<std::string> CachedModule::load() const {
    const auto bytes = sys::try_read_file(file_);
    if (!bytes || bytes->size() < hash_size) return std::nullopt;
    auto module = bytes->substr(hash_size);
    return bytes->starts_with(crypto::sha256(module)) ? std::optional{std::move(module)} : std::nullopt;
}

void CachedModule::keep(std::string_view module) const noexcept try {
    make_cache_folder(file_.parent_path());
    const auto partial = sys::format("{}.{}", file_.native(), ::gettid());
    sys::create_file(partial, crypto::sha256(module).append(module), 0600);
    std::filesystem::rename(partial, file_);
    make_room(file_.parent_path());
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call has its module.
}

}  // namespace agentbox::levels
