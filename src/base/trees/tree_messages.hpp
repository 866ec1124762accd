#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/protocol/wire.hpp"

// A tree of files as a stream, for layers and for copies to and from a cell. Unlike tar, init can write and
// read it with no library. Each message is a frame, as on a socket:
//
//   (Entry (Extent bytes)*)* End
//
// A folder usually comes before what is in it. An extent's bytes are not framed, so that no frame splits a
// secret that the host looks for.
namespace agentbox::trees {

struct Attribute {
    std::string name;
    std::string value;
    AGENTBOX_FIELDS(name, value)
};

struct Entry {
    enum class Kind : std::uint8_t {
        file,
        folder,
        link,
        hard_link,  ///< To the earlier entry whose path is `target`.
        pipe,
        gone,     ///< Removes what the layers below have at this path.
        emptied,  ///< Removes what the layers below have in this folder.
    };
    std::string path;  ///< Relative and normal. Empty for the top itself.
    Kind kind{};
    std::uint16_t mode = 0;
    std::uint32_t user = 0;
    std::uint32_t group = 0;
    std::int64_t modified = 0;  ///< In nanoseconds.
    std::uint64_t size = 0;
    std::string target{};
    std::vector<Attribute> attributes{};
    AGENTBOX_FIELDS(path, kind, mode, user, group, modified, size, target, attributes)
};

/// A part of a file that is not a hole.
struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    AGENTBOX_FIELDS(offset, size)
};

struct End {
    AGENTBOX_FIELDS()
};

using Message = std::variant<Entry, Extent, End>;
using Output = std::function<void(std::string_view bytes)>;

/// Takes a tree one entry at a time.
class Sink {
public:
    Sink() = default;
    virtual ~Sink() = default;
    Sink(const Sink&) = delete;
    Sink& operator=(const Sink&) = delete;
    Sink(Sink&&) = delete;
    Sink& operator=(Sink&&) = delete;

    virtual void add(const Entry& entry) = 0;
    /// The bytes of the extent follow, in one or more calls of `add_bytes`.
    virtual void begin_extent(Extent extent) = 0;
    virtual void add_bytes(std::string_view bytes) = 0;
    virtual void finish() = 0;
};

/// Turns a tree into a stream.
class Encoder final : public Sink {
public:
    explicit Encoder(Output output) : output_{std::move(output)} {}

    void add(const Entry& entry) override { put(entry); }
    void begin_extent(Extent extent) override { put(extent); }
    void add_bytes(std::string_view bytes) override;
    void finish() override;

private:
    void put(const Message& message);

    Output output_;
    std::string unsent_;
};

/// Turns a stream, which may be hostile, into a tree. Throws protocol::ProtocolError.
class Decoder {
public:
    explicit Decoder(Sink& sink) : sink_{sink} {}

    void accept(std::string_view bytes);
    [[nodiscard]] bool has_ended() const { return has_ended_; }

    /// Reads a descriptor to its end, and throws unless that is the stream's.
    void read_all(int fd);

private:
    void take(const Message& message);

    Sink& sink_;
    std::string frame_;
    std::uint64_t file_size_ = 0;
    std::uint64_t file_offset_ = 0;
    std::uint64_t extent_left_ = 0;
    bool has_ended_ = false;
};

/// Whether an extended attribute belongs to a file's content. Others are the kernel's, or would be
/// privileges.
bool is_carried_attribute(std::string_view name);

inline constexpr const char* opaque_attribute = "user.overlay.opaque";

}  // namespace agentbox::trees
