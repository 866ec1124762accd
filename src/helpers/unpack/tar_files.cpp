#include "helpers/unpack/tar_files.hpp"

#include <unistd.h>

#include <array>
#include <ratio>
#include <set>

#include <agentbox/error.hpp>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"

namespace agentbox::unpack {
namespace {

using trees::Entry;

constexpr std::string_view whiteout = ".wh.";
constexpr std::string_view opaque = ".wh..wh..opq";

std::string beside(const std::string& path, std::string_view name) {
    return path.substr(0, path.rfind('/') + 1).append(name);
}

/// Returns false for a mark that names nothing.
bool convert_whiteout(Entry& entry) {
    const auto name = sys::name_of(entry.path);
    if (!name.starts_with(whiteout)) return true;
    const auto hidden = name == opaque ? "" : normal_path(name.substr(whiteout.size()));
    entry = {.path = normal_path(beside(entry.path, hidden)),
             .kind = name == opaque ? Entry::Kind::emptied : Entry::Kind::gone};
    return name == opaque || !hidden.empty();
}

class TarPrinter final : public trees::Sink {
public:
    TarPrinter() {
        check(::archive_write_set_format_pax_restricted(archive_.get()));
        check(::archive_write_set_options(archive_.get(), "xattrheader=SCHILY"));
        check(::archive_write_open_fd(archive_.get(), STDOUT_FILENO));
    }

    void add(const Entry& entry) override {
        const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header{::archive_entry_new(),
                                                                              ::archive_entry_free};
        auto path = entry.path;
        if (entry.kind == Entry::Kind::gone) path = beside(path, std::string{whiteout} + sys::name_of(path));
        if (entry.kind == Entry::Kind::emptied) path = sys::join(path, opaque);
        constexpr std::array<mode_t, 7> types{S_IFREG, S_IFDIR, S_IFLNK, S_IFREG, S_IFIFO, S_IFREG, S_IFREG};
        ::archive_entry_copy_pathname(header.get(), path.c_str());
        ::archive_entry_set_mode(header.get(), types.at(static_cast<std::size_t>(entry.kind)) | entry.mode);
        ::archive_entry_set_uid(header.get(), entry.user);
        ::archive_entry_set_gid(header.get(), entry.group);
        ::archive_entry_set_mtime(header.get(), entry.modified / std::nano::den, 0);
        ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(entry.size));
        if (entry.kind == Entry::Kind::link) ::archive_entry_copy_symlink(header.get(), entry.target.c_str());
        if (entry.kind == Entry::Kind::hard_link)
            ::archive_entry_copy_hardlink(header.get(), entry.target.c_str());
        for (const auto& [name, value] : entry.attributes)
            ::archive_entry_xattr_add_entry(header.get(), name.c_str(), value.data(), value.size());
        check(::archive_write_header(archive_.get(), header.get()));
        offset_ = 0;
    }

    void begin_extent(trees::Extent extent) override {
        const std::string zeros(std::min<std::uint64_t>(extent.offset - offset_, 65'536), '\0');
        while (offset_ < extent.offset) add_bytes(std::string_view{zeros}.substr(0, extent.offset - offset_));
    }

    void add_bytes(std::string_view bytes) override {
        check(::archive_write_data(archive_.get(), bytes.data(), bytes.size()));
        offset_ += bytes.size();
    }

    void finish() override { check(::archive_write_close(archive_.get())); }

private:
    /// libarchive warns of a name in another encoding, but keeps its bytes.
    void check(long status) const {
        if (status < ARCHIVE_WARN)
            throw HostError{sys::format("cannot write a layer: {}", ::archive_error_string(archive_.get()))};
    }

    std::unique_ptr<archive, int (*)(archive*)> archive_{::archive_write_new(), ::archive_write_free};
    std::uint64_t offset_ = 0;
};

}  // namespace

void read_tar(Archive& archive, std::optional<Member> first, Whiteouts whiteouts, trees::Sink& sink) {
    std::set<std::string> devices;
    for (auto member = std::move(first); member; member = archive.next()) {
        Entry& entry = member->entry;
        entry.path = normal_path(entry.path);
        if (entry.kind == Entry::Kind::hard_link) entry.target = normal_path(entry.target);
        if (whiteouts == Whiteouts::yes && !convert_whiteout(entry)) continue;
        const bool is_a_mark = entry.kind == Entry::Kind::gone || entry.kind == Entry::Kind::emptied;
        if (member->is_device && !is_a_mark) devices.insert(entry.path);
        if ((member->is_device && !is_a_mark) ||
            (entry.kind == Entry::Kind::hard_link && devices.contains(entry.target)))
            continue;
        sink.add(entry);
        if (entry.size == 0) continue;
        sink.begin_extent({0, entry.size});
        for (auto piece = archive.read(); !piece.empty(); piece = archive.read()) sink.add_bytes(piece);
    }
    sink.finish();
}

void print_as_tar(const std::string& folder) {
    TarPrinter printer;
    const sys::Fd top = sys::open_path(folder, O_RDONLY);
    trees::Packer{printer, {.is_layer = true}}.add_contents(top.get(), "");
    printer.finish();
}

}  // namespace agentbox::unpack
