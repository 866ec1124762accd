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

#include <clocale>
#include <cstdio>
#include <map>

#include "base/crypto/crypto.hpp"
#include "base/protocol/image_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "helpers/unpack/layers.hpp"

namespace agentbox::unpack {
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
