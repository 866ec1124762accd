#include "cell/session/file_contents.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include <boost/container_hash/hash.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "cell/init/census.hpp"

namespace agentbox::cell::session {

std::optional<std::size_t> try_hash_file(int top, const std::string& path) {
    constexpr int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    sys::Fd file = sys::try_open_beneath(top, path, flags | O_NOATIME, false);
    if (!file) file = sys::try_open_beneath(top, path, flags, false);
    if (!file) return std::nullopt;
    const auto status = sys::status_of(file.get());
    if (!S_ISREG(status.st_mode)) return std::nullopt;

    constexpr off_t block = 65'536;
    std::array<char, block> buffer;  // NOLINT(*-member-init)
    const bool has_holes = status.st_blocks * 512 < status.st_size;
    std::size_t hash = 0;
    for (off_t offset = 0; offset < status.st_size; offset += block) {
        const off_t data = has_holes ? ::lseek(file.get(), offset, SEEK_DATA) : offset;
        if (data < 0 && errno == ENXIO) break;
        offset = std::max(offset, data - (data % block));
        const auto count = ::pread(file.get(), buffer.data(), buffer.size(), offset);
        if (count < 0) return std::nullopt;
        const std::string_view bytes{buffer.data(), static_cast<std::size_t>(count)};
        // Reading a hole through a mapping fills it, so zeros must hash as a hole does.
        if (bytes.empty() || (bytes[0] == '\0' && bytes.starts_with(bytes.substr(1)))) continue;
        boost::hash_combine(hash, offset);
        boost::hash_combine(hash, std::hash<std::string_view>{}(bytes));
    }
    return hash;
}

SharedMappings::SharedMappings(int proc) {
    for (const auto& process : all_in(proc)) {
        if (process == "1") continue;  // Init.
        const auto maps = sys::try_read_file(process + "/maps", proc);
        if (!maps && sys::try_status(process, proc)) is_complete_ = false;
        if (!maps) continue;
        for (const auto line : sys::split(*maps, "\n")) {
            if (line.substr(line.find(' ') + 1).substr(0, 4).ends_with('p')) continue;
            const auto fields = sys::split(line, " ");  // Addresses, rights, offset, device, inode, path.
            if (fields.size() > 4) inodes_.insert(sys::leading_number(fields[4]).value_or(0));
            names_.insert(sys::name_of(line));
        }
    }
}

}  // namespace agentbox::cell::session
