#include "helpers/unpack/archive.hpp"

#include <sys/stat.h>

#include <agentbox/error.hpp>

#include "base/protocol/channel.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::unpack {
namespace {

std::string text_or_empty(const char* text) {
    return text == nullptr ? "" : text;
}

}  // namespace

Archive::Archive(Format format)
    : buffer_(protocol::chunk_size, '\0'), archive_{::archive_read_new(), ::archive_read_free} {
    for (auto* support :
         {::archive_read_support_filter_gzip, ::archive_read_support_filter_zstd,
          ::archive_read_support_filter_xz, ::archive_read_support_filter_bzip2,
          ::archive_read_support_format_empty,
          format == Format::tar ? ::archive_read_support_format_tar : ::archive_read_support_format_raw})
        support(archive_.get());
}

Archive::Archive(const std::string& file) : Archive{Format::tar} {
    check(::archive_read_open_filename(archive_.get(), file.c_str(), protocol::chunk_size));
}

Archive::Archive(Stream source, Format format) : Archive{format} {
    source_ = std::move(source);
    const auto read_source = [](archive*, void* data, const void** bytes) -> la_ssize_t {
        auto& self = *static_cast<Archive*>(data);
        try {
            const auto piece = self.source_();
            *bytes = piece.data();
            return static_cast<la_ssize_t>(piece.size());
        } catch (...) {  // It must not unwind through C.
            self.source_error_ = std::current_exception();
            return ARCHIVE_FATAL;
        }
    };
    check(::archive_read_open(archive_.get(), this, nullptr, read_source, nullptr));
}

void Archive::check(long status) const {
    if (source_error_) std::rethrow_exception(source_error_);
    if (status < 0)
        throw PolicyError{"an archive is damaged, or is no tar file: " +
                          text_or_empty(::archive_error_string(archive_.get()))};
}

std::optional<Member> Archive::next() {
    archive_entry* entry = nullptr;
    const int status = ::archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    // libarchive warns of a name in another encoding, but keeps its bytes.
    check(status == ARCHIVE_WARN ? 0 : status);
    const auto mode = ::archive_entry_mode(entry);
    Member member{text_or_empty(::archive_entry_pathname(entry)), Member::Kind::other,
                  text_or_empty(::archive_entry_hardlink(entry)), mode & 0777U, ::archive_entry_mtime(entry)};
    if (!member.target.empty()) {
        member.kind = Member::Kind::hard_link;
    } else if (S_ISLNK(mode)) {
        member.kind = Member::Kind::link;
        member.target = text_or_empty(::archive_entry_symlink(entry));
    } else if (S_ISDIR(mode) || S_ISREG(mode)) {
        member.kind = S_ISDIR(mode) ? Member::Kind::folder : Member::Kind::file;
    }
    return member;
}

std::string_view Archive::read() {
    const auto count = ::archive_read_data(archive_.get(), buffer_.data(), buffer_.size());
    check(count);
    return {buffer_.data(), static_cast<std::size_t>(count)};
}

std::string normal_path(std::string_view path) {
    std::string normal;
    for (const auto part : sys::split(path, "/")) {
        if (part == "..") throw PolicyError{sys::format("the path {} leads out of it", sys::quoted(path))};
        if (part != ".") normal = sys::join(normal, part);
    }
    return normal;
}

}  // namespace agentbox::unpack
