#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"
#include "base/trees/tree_messages.hpp"

namespace agentbox::unpack {

/// Returns the next piece, which lasts until the next call. An empty one is the end.
using Stream = std::function<std::string_view()>;

struct Member {
    trees::Entry entry;  ///< Its paths are as the archive spells them.
    bool is_device = false;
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
    std::string configuration{};  ///< It lists each layer's digest. A tar file of a root has none.
    std::vector<Layer> layers{};
};

/// Reads the manifest of the one image for this host, from an OCI layout or the output of `docker save`.
/// Every document that leads to its layers is verified.
Manifest read_manifest(const std::string& source);

Stream read_descriptor(sys::Fd file);

/// The empty name is the source itself.
Stream open_member(const std::string& source, const std::string& name);

}  // namespace agentbox::unpack
