// agentbox-unpack: reads an image in a cell, and prints what protocol/image_messages.hpp describes.
//
//   agentbox-unpack ACTION SOURCE MOST_BYTES
//
//   hash-root, copy-root   of a root folder: only its digest, or its tree
//   print-configuration    of an archive or layout, as plain bytes
//   print-layers           of the same
//   apply-layers           of a folder of verified parts: their tree
//
// It exits with 1 if the image is at fault, and 2 if the host is.

#include <unistd.h>

#include <array>
#include <clocale>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <agentbox/error.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/image_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "helpers/unpack/image_source.hpp"

namespace agentbox::unpack {

/// Gives a layer's tar file uncompressed, in pieces. At its end, throws unless it matches its digests.
void read_layer(const std::string& source, const Layer& layer,
                const std::function<void(std::string_view)>& take);

/// Unpacks each layer over the last in `root`, with its whiteouts. The layers have been verified already.
void apply_layers(const std::string& source, const Manifest& manifest, const std::string& root);

namespace {

namespace fs = std::filesystem;

constexpr int most_links = 8;
constexpr std::string_view whiteout = ".wh.";
constexpr std::string_view opaque = ".wh..wh..opq";

class LayerExtractor {
public:
    explicit LayerExtractor(std::string root) : root_{std::move(root)} {}

    void add(const Member& member, Archive& content) {
        const auto path = normal_path(member.path);
        if (path.empty()) return;
        const auto name = sys::name_of(path);
        const auto folder = real_folder(sys::parent_of(path));
        if (name == opaque) return hide_older_in(folder);
        if (name.starts_with(whiteout)) {
            const auto hidden = normal_path(name.substr(whiteout.size()));
            if (!hidden.empty()) hide_older(sys::join(folder, hidden));
            return;
        }
        const auto place = sys::join(folder, name);
        for (auto each = place; each != root_ && own_.insert(each).second;) each = sys::parent_of(each);
        if (member.kind != Member::Kind::folder || !is_folder(place)) fs::remove_all(place);
        put(member, place, content);
    }

private:
    static bool is_folder(const std::string& place) { return fs::is_directory(fs::symlink_status(place)); }

    /// Resolves a folder inside the root, making it if needed. A link such as /lib leads where it would in
    /// the image.
    [[nodiscard]] std::string real_folder(const std::string& path, int links_left = most_links) const {
        if (auto real = sys::try_resolve_in_root(root_, path)) return *real;
        auto made = sys::join(real_folder(sys::parent_of(path), links_left), sys::name_of(path));
        if (const auto target = sys::try_read_link(AT_FDCWD, made);
            target && links_left > 0) {  // A link whose target does not exist yet.
            const auto led_to =
                (fs::path{made.substr(root_.size())}.parent_path() / *target).lexically_normal();
            return real_folder(sys::join(".", normal_path(led_to.native())), links_left - 1);
        }
        sys::check(::mkdir(made.c_str(), 0755), "make {}", sys::quoted(path));
        return made;
    }

    /// A whiteout hides only files of the layers below, wherever it comes in its own layer.
    void hide_older(const std::string& place) const {
        if (!own_.contains(place)) {
            fs::remove_all(place);
        } else if (is_folder(place)) {
            hide_older_in(place);
        }
    }

    void hide_older_in(const std::string& folder) const {
        for (const auto& name : sys::list_folder(folder)) hide_older(sys::join(folder, name));
    }

    void put(const Member& member, const std::string& place, Archive& content) const {
        if (member.kind == Member::Kind::folder) sys::make_folders(place);
        if (member.kind == Member::Kind::link) fs::create_symlink(member.target, place);
        if (member.kind == Member::Kind::hard_link) {
            const auto target = normal_path(member.target);
            const auto first = sys::join(real_folder(sys::parent_of(target)), sys::name_of(target));
            // The target is missing if it is a device, since those are left out.
            if (sys::try_status(first)) fs::create_hard_link(first, place);
        }
        if (member.kind != Member::Kind::file) return;
        const auto file =
            sys::open_path(place, O_WRONLY | O_CREAT | O_EXCL, (member.mode & 0111U) != 0 ? 0755 : 0644);
        for (auto piece = content.read(); !piece.empty(); piece = content.read())
            sys::write_all(file.get(), piece);
        const std::array<timespec, 2> times{{{member.modified, 0}, {member.modified, 0}}};
        ::futimens(file.get(), times.data());
    }

    std::string root_;
    std::set<std::string> own_;  ///< The real paths of this layer's members, and of their folders.
};

Stream hashing(Stream source, crypto::Sha256& hash) {
    return [source = std::move(source), &hash] {
        const auto piece = source();
        hash.add(piece);
        return piece;
    };
}

}  // namespace

void read_layer(const std::string& source, const Layer& layer,
                const std::function<void(std::string_view)>& take) {
    crypto::Sha256 stored_hash;
    crypto::Sha256 plain_hash;
    const Stream stored = hashing(open_member(source, layer.member), stored_hash);
    Archive compressed{std::ref(stored), Archive::Format::raw};
    if (compressed.next()) {
        for (auto piece = compressed.read(); !piece.empty(); piece = compressed.read()) {
            plain_hash.add(piece);
            take(piece);
        }
    }
    while (!stored().empty()) {
    }
    if (plain_hash.finish() != layer.plain_digest ||
        (!layer.stored_digest.empty() && stored_hash.finish() != layer.stored_digest))
        throw PolicyError{sys::format("the layer {} does not match its digest", sys::quoted(layer.member))};
}

void apply_layers(const std::string& source, const Manifest& manifest, const std::string& root) {
    for (const auto& layer : manifest.layers) {
        Archive members{open_member(source, layer.member), Archive::Format::tar};
        LayerExtractor extractor{root};
        while (const auto member = members.next()) extractor.add(*member, members);
    }
}

namespace {

using Kind = protocol::Node::Kind;

std::string frame_of(const protocol::ImagePart& part) {
    std::string bytes;
    protocol::Writer{bytes}.put(part);
    std::string frame;
    protocol::Writer{frame}.put(bytes);
    return frame;
}

/// Serializes a tree in sorted order, so that the same tree always has the same digest.
class TreeSerializer {
public:
    TreeSerializer(bool prints, std::uint64_t bytes_left) : prints_{prints}, bytes_left_{bytes_left} {}

    void add_contents(const std::string& root, const std::string& folder) {
        for (const auto& name : sys::list_folder(sys::join(root, folder))) add(root, sys::join(folder, name));
    }

    void emit(const protocol::ImagePart& part) {
        const auto frame = frame_of(part);
        if (frame.size() > bytes_left_) throw std::system_error{ENOSPC, std::generic_category()};
        bytes_left_ -= frame.size();
        hash_.add(frame);
        if (prints_) sys::write_all(STDOUT_FILENO, frame);
    }

    std::string digest() { return hash_.finish(); }

private:
    void add(const std::string& root, const std::string& path) {
        const auto place = sys::join(root, path);
        const auto status = sys::try_status(place);
        if (!status) return;
        if (S_ISLNK(status->st_mode)) {
            emit(protocol::PutFile{path, {Kind::link}});
            emit(protocol::FileData{sys::try_read_link(AT_FDCWD, place).value_or("")});
        } else if (S_ISDIR(status->st_mode)) {
            emit(protocol::PutFile{path, {Kind::folder}});
            if (::access(place.c_str(), R_OK | X_OK) == 0) add_contents(root, path);
        } else if (S_ISREG(status->st_mode) && ::access(place.c_str(), R_OK) == 0) {
            add_file(place, path, *status);
        }
    }

    void add_file(const std::string& place, const std::string& path, const struct stat& status) {
        if (status.st_nlink > 1) {
            const auto [first, is_new] = first_names_.try_emplace({status.st_dev, status.st_ino}, path);
            if (!is_new) return emit(protocol::HardLink{path, first->second});
        }
        const std::uint16_t mode = (status.st_mode & 0111U) != 0 ? 0755 : 0644;
        emit(protocol::PutFile{path, {Kind::file, mode, sys::nanoseconds_of({status.st_mtime, 0})}});
        const sys::Fd file = sys::open_path(place, O_RDONLY);
        std::string buffer(protocol::chunk_size, '\0');
        while (const auto size =
                   sys::check(::read(file.get(), buffer.data(), buffer.size()), "read {}", path))
            emit(protocol::FileData{std::string_view(buffer.data(), size)});
    }

    bool prints_;
    std::uint64_t bytes_left_;
    crypto::Sha256 hash_;
    std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
};

void print_part(const protocol::ImagePart& part) {
    sys::write_all(STDOUT_FILENO, frame_of(part));
}

void print_layers(const std::string& source, std::uint64_t bytes_left) {
    for (const auto& layer : read_manifest(source).layers) {
        read_layer(source, layer, [&](std::string_view piece) {
            if (piece.size() > bytes_left) throw std::system_error{ENOSPC, std::generic_category()};
            bytes_left -= piece.size();
            print_part(protocol::FileData{piece});
        });
        print_part(protocol::ImageDigest{layer.plain_digest});
    }
}

void print_applied_layers(const std::string& source, std::uint64_t most) {
    const auto manifest = read_verified_parts(source);
    const std::string root = "/tmp/root";
    sys::make_folders(root);
    apply_layers(source, manifest, root);
    TreeSerializer serializer{true, most};
    serializer.add_contents(root, "");
    for (const auto& assignment : manifest.environment) serializer.emit(protocol::ImageVariable{assignment});
    print_part(protocol::ImageDigest{manifest.digest});
}

void run_action(const std::string& action, const std::string& source, std::uint64_t most) {
    if (action == "print-configuration")
        return sys::write_all(STDOUT_FILENO, read_manifest(source).configuration);
    if (action == "print-layers") return print_layers(source, protocol::layers_to_tree_ratio * most);
    if (action == "apply-layers") return print_applied_layers(source, most);
    TreeSerializer serializer{action == "copy-root", most};
    serializer.add_contents(source, "");
    print_part(protocol::ImageDigest{serializer.digest()});
}

int fail(int status, const char* why) {
    static_cast<void>(std::fputs(why, stderr));
    return status;
}

}  // namespace
}  // namespace agentbox::unpack

int main(int argc, char** argv) try {
    using namespace agentbox;
    // libarchive converts names to the locale's encoding.
    static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));  // NOLINT(concurrency-mt-unsafe)
    const std::vector<std::string> arguments{argv, argv + argc};
    unpack::run_action(arguments.at(1), arguments.at(2), std::stoull(arguments.at(3)));
} catch (const agentbox::HostError& error) {
    return agentbox::unpack::fail(2, error.what());
} catch (const std::system_error& error) {
    return agentbox::unpack::fail(
        1, error.code().value() == ENOSPC ? "it is larger than filesystem.image_size" : error.what());
} catch (const std::exception& error) {
    return agentbox::unpack::fail(1, error.what());
}
