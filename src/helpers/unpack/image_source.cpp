#include "helpers/unpack/image_source.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include <agentbox/error.hpp>

#include <nlohmann/json.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/channel.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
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
    using Kind = trees::Entry::Kind;
    const auto mode = ::archive_entry_mode(entry);
    const auto id = [](la_int64_t number) {
        return static_cast<std::uint32_t>(std::clamp<la_int64_t>(number, 0, UINT32_MAX));
    };
    Member member{
        {.path = text_or_empty(::archive_entry_pathname(entry)),
         .mode = static_cast<std::uint16_t>(mode & 07777U),
         .user = id(::archive_entry_uid(entry)),
         .group = id(::archive_entry_gid(entry)),
         .modified = sys::nanoseconds_of({::archive_entry_mtime(entry), ::archive_entry_mtime_nsec(entry)}),
         .target = text_or_empty(::archive_entry_hardlink(entry))}};
    trees::Entry& made = member.entry;
    if (!made.target.empty()) {
        made.kind = Kind::hard_link;
    } else if (S_ISLNK(mode)) {
        made.kind = Kind::link;
        made.target = text_or_empty(::archive_entry_symlink(entry));
    } else if (S_ISDIR(mode) || S_ISFIFO(mode)) {
        made.kind = S_ISDIR(mode) ? Kind::folder : Kind::pipe;
    } else {
        made.size = std::max<la_int64_t>(::archive_entry_size(entry), 0);
        member.is_device = !S_ISREG(mode);
    }
    const char* name = nullptr;
    const void* value = nullptr;
    ::archive_entry_xattr_reset(entry);
    for (std::size_t size = 0; ::archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        made.attributes.push_back({name, {static_cast<const char*>(value), size}});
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

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

#ifdef __x86_64__
constexpr const char* architecture = "amd64";
constexpr const char* first_variant = "v1";
#else
constexpr const char* architecture = "arm64";
constexpr const char* first_variant = "v8";
#endif

constexpr std::size_t largest_document = std::size_t{4} << 20U;
constexpr int most_indirections = 4;

Stream try_open_member(const std::string& source, const std::string& name,
                       int links_left = most_indirections) {
    if (fs::is_directory(source)) {
        const auto path = sys::try_resolve_in_root(source, normal_path(name));
        if (!path || !fs::is_regular_file(*path)) return {};
        return read_descriptor(sys::open_path(*path, O_RDONLY));
    }
    const auto archive = std::make_shared<Archive>(source);
    while (const auto member = archive->next()) {
        const trees::Entry& entry = member->entry;
        if (normal_path(entry.path) != normal_path(name)) continue;
        if (entry.kind == trees::Entry::Kind::file) return [archive] { return archive->read(); };
        if (links_left == 0) break;  // Docker stores a repeated layer as a link.
        const auto folder =
            entry.kind == trees::Entry::Kind::link ? fs::path{name}.parent_path() : fs::path{};
        return try_open_member(source, (folder / entry.target).lexically_normal(), links_left - 1);
    }
    return {};
}

std::string checked_hex(std::string_view hex) {
    if (hex.size() != 64 || !sys::from_hex(hex))
        throw PolicyError{sys::format("{} is no SHA-256 digest", sys::quoted(hex))};
    return std::string{hex};
}

std::string hex_of(const Json& digest) {
    const auto text = digest.get<std::string>();
    return checked_hex(std::string_view{text}.substr(text.starts_with("sha256:") ? 7 : 0));
}

std::string blob_named(const std::string& hex) {
    return "blobs/sha256/" + hex;
}

std::string read_text(const std::string& source, const std::string& name, const std::string& digest = {}) {
    std::string text;
    const auto stream = open_member(source, name);
    for (auto piece = stream(); !piece.empty(); piece = stream()) {
        if (text.append(piece).size() > largest_document)
            throw PolicyError{sys::format("{} is too large", sys::quoted(name))};
    }
    if (!digest.empty() && crypto::sha256(text) != digest)
        throw PolicyError{sys::format("{} does not match its digest", sys::quoted(name))};
    return text;
}

const Json& only_one(const Json& images) {
    if (images.size() == 1) return images.at(0);
    throw PolicyError{sys::format("it holds {} images for linux/{}; copy out one with skopeo", images.size(),
                                  architecture)};
}

void add_configuration(Manifest& manifest, const std::string& text) {
    manifest.configuration = text;
    const auto configuration = Json::parse(text);
    if (const auto made_for = configuration.at("architecture").get<std::string>(); made_for != architecture)
        throw PolicyError{
            sys::format("it is for {}, and this host is {}", sys::quoted(made_for), architecture)};
    if (const auto system = configuration.value("os", "linux"); system != "linux")
        throw PolicyError{sys::format("it is for {}, and not for Linux", sys::quoted(system))};
    const Json& digests = configuration.at("rootfs").at("diff_ids");
    if (digests.size() != manifest.layers.size()) throw PolicyError{"its configuration is for other layers"};
    for (std::size_t at = 0; at < digests.size(); ++at)
        manifest.layers[at].plain_digest = hex_of(digests.at(at));
}

Manifest from_docker(const std::string& source) {
    const Json image = only_one(Json::parse(read_text(source, "manifest.json")));
    const auto configuration = image.at("Config").get<std::string>();
    Manifest manifest;
    for (const auto& layer : image.at("Layers"))
        manifest.layers.push_back({layer.get<std::string>(), {}, {}});
    add_configuration(manifest,
                      read_text(source, configuration, hex_of(fs::path{configuration}.stem().native())));
    return manifest;
}

/// Chooses the index's entry for this host. An entry need not name its platform. Of several CPU variants, the
/// first is chosen, since every processor can run it.
Json choose_from_index(const Json& entries) {
    Json fitting = Json::array();
    Json of_first_variant = Json::array();
    for (const auto& each : entries) {
        if (each.value("/platform/os"_json_pointer, "linux") != "linux" ||
            each.value("/platform/architecture"_json_pointer, architecture) != architecture)
            continue;
        fitting.push_back(each);
        if (each.value("/platform/variant"_json_pointer, first_variant) == first_variant)
            of_first_variant.push_back(each);
    }
    return only_one(of_first_variant.empty() ? fitting : of_first_variant);
}

Manifest from_oci(const std::string& source) {
    Json document = Json::parse(read_text(source, "index.json"));
    for (int left = most_indirections; left > 0 && document.contains("manifests"); --left) {
        const auto digest = hex_of(choose_from_index(document["manifests"]).at("digest"));
        document = Json::parse(read_text(source, blob_named(digest), digest));
    }
    Manifest manifest;
    for (const auto& layer : document.at("layers")) {
        const auto blob = hex_of(layer.at("digest"));
        manifest.layers.push_back({blob_named(blob), blob, {}});
    }
    const auto digest = hex_of(document.at("config").at("digest"));
    add_configuration(manifest, read_text(source, blob_named(digest), digest));
    return manifest;
}

/// Goes by the first member that tells, so that a large archive is not read to its end.
bool is_archive_of_a_root(const std::string& source) {
    if (fs::is_directory(source)) return false;
    Archive archive{source};
    bool is_empty = true;
    while (const auto member = archive.next()) {
        const auto path = normal_path(member->entry.path);
        if (path == "manifest.json" || path == "index.json" || path.starts_with("blobs/sha256/"))
            return false;
        if (path == "bin" || path.starts_with("bin/") || path.starts_with("usr/") || path.starts_with("etc/"))
            return true;
        is_empty = false;
    }
    if (is_empty) throw PolicyError{"it is empty"};
    return true;
}

}  // namespace

Stream read_descriptor(sys::Fd file) {
    return [file = std::make_shared<sys::Fd>(std::move(file)),
            buffer = std::string(protocol::chunk_size, '\0')]() mutable {
        return std::string_view(
            buffer.data(), sys::check(::read(file->get(), buffer.data(), buffer.size()), "read the image"));
    };
}

Stream open_member(const std::string& source, const std::string& name) {
    if (name.empty()) return read_descriptor(sys::open_path(source, O_RDONLY));
    if (auto stream = try_open_member(source, name)) return stream;
    throw PolicyError{sys::format("it has no {}", sys::quoted(name))};
}

Manifest read_manifest(const std::string& source) try {
    if (is_archive_of_a_root(source)) return {.layers = {{}}};
    return try_open_member(source, "manifest.json") ? from_docker(source) : from_oci(source);
} catch (const Json::exception& error) {
    throw PolicyError{sys::format("its manifest is malformed: {}", error.what())};
}

}  // namespace agentbox::unpack
