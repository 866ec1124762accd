#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/immovable.hpp"

namespace agentbox::unpack {

/// Returns the next piece, which lasts until the next call. An empty one is the end.
using Stream = std::function<std::string_view()>;

struct Member {
    enum class Kind : std::uint8_t { file, folder, link, hard_link, other };
    std::string path;
    Kind kind{};
    std::string target;
    unsigned mode = 0;
    std::int64_t modified = 0;  ///< In seconds.
};

/// A tar file, or with `raw` one member that is all of it. Either may be compressed.
class Archive {
public:
    enum class Format : bool { tar, raw };

    explicit Archive(const std::string& file);
    ~Archive() = default;
    AGENTBOX_IMMOVABLE(Archive);
    Archive(Stream source, Format format);

    std::optional<Member> next();

    /// Reads the next piece of the current member, as a Stream does.
    std::string_view read();

private:
    explicit Archive(Format format);
    void check(long status) const;

    Stream source_;
    std::exception_ptr source_error_;
    std::string buffer_;
    std::unique_ptr<archive, int (*)(archive*)> archive_;
};

/// Returns the path with no "." parts, and no slash at either end. Throws if it has "..".
std::string normal_path(std::string_view path);

/// Digests are SHA-256, in hex.
struct Layer {
    std::string member;
    std::string stored_digest;  ///< Empty in Docker's older format.
    std::string plain_digest;
};

struct Manifest {
    std::string digest;  ///< The digest of the configuration, which lists each layer's digest.
    std::string configuration{};
    std::vector<Layer> layers{};
    std::vector<std::string> environment{};
};

/// Reads the manifest of a folder where the host has put an image's verified configuration and layers.
Manifest read_verified_parts(const std::string& folder);

/// Reads the manifest of the one image for this host, from an OCI layout or the output of `docker save`.
/// Every document that leads to its layers is verified.
Manifest read_manifest(const std::string& source);

Stream open_member(const std::string& source, const std::string& name);

}  // namespace agentbox::unpack
