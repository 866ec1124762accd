#include "helpers/unpack/image_source.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include <agentbox/error.hpp>

#include <nlohmann/json.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/channel.hpp"
#include "base/protocol/image_messages.hpp"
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
        return [file = std::make_shared<sys::Fd>(sys::open_path(*path, O_RDONLY)),
                buffer = std::string(protocol::chunk_size, '\0')]() mutable {
            return std::string_view(
                buffer.data(),
                sys::check(::read(file->get(), buffer.data(), buffer.size()), "read the image"));
        };
    }
    const auto archive = std::make_shared<Archive>(source);
    while (const auto member = archive->next()) {
        if (normal_path(member->path) != normal_path(name)) continue;
        if (member->kind == Member::Kind::file) return [archive] { return archive->read(); };
        if (links_left == 0) break;  // Docker stores a repeated layer as a link.
        const auto folder = member->kind == Member::Kind::link ? fs::path{name}.parent_path() : fs::path{};
        return try_open_member(source, (folder / member->target).lexically_normal(), links_left - 1);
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
    if (const auto variables = "/config/Env"_json_pointer;
        configuration.contains(variables) && configuration[variables].is_array())
        configuration[variables].get_to(manifest.environment);
}

Manifest from_docker(const std::string& source) {
    const Json image = only_one(Json::parse(read_text(source, "manifest.json")));
    const auto configuration = image.at("Config").get<std::string>();
    Manifest manifest{hex_of(fs::path{configuration}.stem().native())};
    for (const auto& layer : image.at("Layers"))
        manifest.layers.push_back({layer.get<std::string>(), {}, {}});
    add_configuration(manifest, read_text(source, configuration, manifest.digest));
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
    Manifest manifest{hex_of(document.at("config").at("digest"))};
    for (const auto& layer : document.at("layers")) {
        const auto digest = hex_of(layer.at("digest"));
        manifest.layers.push_back({blob_named(digest), digest, {}});
    }
    add_configuration(manifest, read_text(source, blob_named(manifest.digest), manifest.digest));
    return manifest;
}

}  // namespace

Stream open_member(const std::string& source, const std::string& name) {
    if (auto stream = try_open_member(source, name)) return stream;
    throw PolicyError{sys::format("it has no {}", sys::quoted(name))};
}

Manifest read_verified_parts(const std::string& folder) try {
    const auto text = read_text(folder, protocol::image_configuration_name);
    Manifest manifest{crypto::sha256(text)};
    while (sys::try_status(sys::join(folder, std::to_string(manifest.layers.size()))))
        manifest.layers.push_back({std::to_string(manifest.layers.size()), {}, {}});
    add_configuration(manifest, text);
    return manifest;
} catch (const Json::exception& error) {
    throw PolicyError{sys::format("its configuration is malformed: {}", error.what())};
}

Manifest read_manifest(const std::string& source) try {
    if (try_open_member(source, "manifest.json")) return from_docker(source);
    if (try_open_member(source, "index.json")) return from_oci(source);
    throw PolicyError{
        "it is neither an OCI layout nor from docker save; unpack an archive of a root, and name the folder"};
} catch (const Json::exception& error) {
    throw PolicyError{sys::format("its manifest is malformed: {}", error.what())};
}

}  // namespace agentbox::unpack
