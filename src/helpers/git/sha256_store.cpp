#include <endian.h>
#include <zlib.h>

#include <array>
#include <cstring>
#include <set>

#include "base/crypto/crypto.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "helpers/git/object_store.hpp"

namespace agentbox::git {
namespace {

std::string loose_path(const std::string& objects, const std::string& id) {
    return sys::format("{}/{}/{}", objects, id.substr(0, 2), id.substr(2));
}

/// Returns nothing unless all of the bytes are one whole stream.
std::optional<std::string> try_inflate(std::string packed) {
    z_stream stream{.next_in = reinterpret_cast<Bytef*>(packed.data()),
                    .avail_in = static_cast<uInt>(packed.size())};
    if (inflateInit(&stream) != Z_OK) return std::nullopt;
    const std::unique_ptr<z_stream, int (*)(z_stream*)> ending{&stream, ::inflateEnd};
    std::string bytes;
    std::array<char, protocol::chunk_size> piece{};
    int status = Z_OK;
    while (status == Z_OK) {
        stream.next_out = reinterpret_cast<Bytef*>(piece.data());
        stream.avail_out = piece.size();
        status = ::inflate(&stream, Z_NO_FLUSH);
        bytes.append(piece.data(), piece.size() - stream.avail_out);
    }
    if (status != Z_STREAM_END || stream.total_in != packed.size()) return std::nullopt;
    return bytes;
}

/// A pack's index has a header of 8 bytes and 256 running counts, and then the ids.
void add_packed_ids(std::string_view index, std::set<std::string>& ids) {
    constexpr std::size_t ids_at = 8 + (256 * 4);
    std::uint32_t count = 0;
    if (index.size() < ids_at) return;
    std::memcpy(&count, index.substr(ids_at - sizeof count).data(), sizeof count);
    for (std::size_t number = 0; number < be32toh(count); ++number)
        ids.emplace(index.substr(ids_at + (number * protocol::sha256_size), protocol::sha256_size));
}

class Sha256Store final : public ObjectStore {
public:
    explicit Sha256Store(const protocol::CheckObjects& job)
        : hosts_{job.host_objects},
          cells_{sys::join(job.scratch, protocol::cell_objects)},
          output_{sys::join(job.scratch, protocol::checked_objects)} {
        const auto packs = hosts_ + "/pack";
        if (!sys::try_status(packs)) return;
        for (const auto& name : sys::list_folder(packs)) {
            if (name.ends_with(".idx"))
                add_packed_ids(sys::read_file(sys::join(packs, name)), packed_on_host_);
        }
    }

    std::optional<git_object_t> type_on_host(const std::string& id) override {
        if (packed_on_host_.contains(sys::from_hex(id).value_or(""))) return GIT_OBJECT_ANY;
        return sys::try_status(loose_path(hosts_, id)) ? std::optional{GIT_OBJECT_ANY} : std::nullopt;
    }

    std::optional<Object> try_read(const std::string& id, Side side) override {
        const auto path = loose_path(side == Side::host ? hosts_ : cells_, id);
        const auto whole = try_inflate(sys::try_read_file(path).value_or(""));
        if (!whole || crypto::sha256(*whole) != id) return std::nullopt;
        const auto name = whole->substr(0, whole->find(' '));
        Object object{::git_object_string2type(name.c_str()), whole->substr(whole->find('\0') + 1)};
        const auto header = sys::format("{} {}{}", name, object.bytes.size(), '\0');
        if (::git_object_typeisloose(object.type) == 0 || !whole->starts_with(header)) return std::nullopt;
        return object;
    }

    void copy(const std::vector<Wanted>& objects) override {
        for (const auto& object : objects) {
            const auto path = loose_path(output_, object.id);
            sys::make_folders(sys::parent_of(path));
            sys::create_file(path, sys::read_file(loose_path(cells_, object.id)));
        }
    }

private:
    std::string hosts_;
    std::string cells_;
    std::string output_;
    std::set<std::string> packed_on_host_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_sha256_store(const protocol::CheckObjects& job) {
    return std::make_unique<Sha256Store>(job);
}

}  // namespace agentbox::git
