// A tree of files, as the host receives it from a cell. Nothing is written.

#include "base/trees/tree_messages.hpp"
#include "fuzz/target.hpp"

namespace agentbox::fuzz {
namespace {

bool stays_inside(const std::string& path) {
    return !path.starts_with('/') && path.find('\0') == std::string::npos &&
           ("/" + path + "/").find("/../") == std::string::npos;
}

/// Checks what every other sink takes for granted.
class CheckingSink final : public trees::Sink {
public:
    void add(const trees::Entry& entry) override {
        promise(extent_left_ == 0, "an entry comes in the middle of a file's bytes");
        promise(stays_inside(entry.path), "a path leaves the tree");
        promise(entry.kind != trees::Entry::Kind::hard_link || stays_inside(entry.target),
                "a hard link leaves the tree");
        file_size_ = entry.kind == trees::Entry::Kind::file ? entry.size : 0;
        file_offset_ = 0;
    }

    void begin_extent(trees::Extent extent) override {
        promise(extent.offset >= file_offset_, "a part of a file comes twice");
        promise(extent.size <= file_size_ && extent.offset <= file_size_ - extent.size,
                "a file is larger than it said");
        file_offset_ = extent.offset + extent.size;
        extent_left_ = extent.size;
    }

    void add_bytes(std::string_view bytes) override {
        promise(bytes.size() <= extent_left_, "bytes come outside an extent");
        extent_left_ -= bytes.size();
    }

    void finish() override { promise(extent_left_ == 0, "a tree ends in the middle of a file's bytes"); }

private:
    std::uint64_t file_size_ = 0;
    std::uint64_t file_offset_ = 0;
    std::uint64_t extent_left_ = 0;
};

bool is_whole_tree(std::string_view stream, std::size_t piece_size) try {
    CheckingSink sink;
    trees::Decoder decoder{sink};
    for (std::size_t at = 0; at < stream.size(); at += piece_size)
        decoder.accept(stream.substr(at, piece_size));
    return decoder.has_ended();
} catch (const protocol::ProtocolError&) {
    return false;
}

void try_tree(std::string_view input) {
    if (input.empty()) return;
    const std::size_t piece_size = 1U + static_cast<unsigned char>(input.front());
    input.remove_prefix(1);
    promise(is_whole_tree(input, piece_size) == is_whole_tree(input, input.size()),
            "the outcome depends on how the stream is cut");
}

}  // namespace

Target file_trees() {
    using Kind = trees::Entry::Kind;
    std::string stream;
    trees::Encoder encoder{[&](std::string_view bytes) { stream += bytes; }};
    // One changed byte makes ".." of these names, or an absolute path.
    encoder.add({.path = "a.", .kind = Kind::folder, .attributes = {{"user.a", "b"}}});
    encoder.add({.path = "a./.b", .size = 9});
    encoder.begin_extent({1, 2});
    encoder.add_bytes("..");
    encoder.begin_extent({7, 2});
    encoder.add_bytes("//");
    encoder.add({.path = "c", .kind = Kind::hard_link, .target = "a./.b"});
    encoder.add({.path = "d", .kind = Kind::link, .target = "../../e"});
    encoder.finish();
    promise(is_whole_tree(stream, 1), "the sample is refused");
    return {"trees", try_tree, {'\0' + stream, '\6' + stream}};
}

}  // namespace agentbox::fuzz
