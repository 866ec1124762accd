#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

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
    Archive(Stream source, Format format);
    Archive(const Archive&) = delete;
    Archive& operator=(const Archive&) = delete;
    Archive(Archive&&) = delete;
    Archive& operator=(Archive&&) = delete;
    ~Archive() = default;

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

}  // namespace agentbox::unpack
