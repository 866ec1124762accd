// agentbox-unpack: works on an image in a cell. base/protocol/image_messages.hpp has its places and messages.
//
//   describe                  prints what the source holds
//   print-layers FORMS        prints the source's layers
//   print-tree                prints the source, a tar file, as a tree
//   store-tar MOST_BYTES      writes its input in the layer's folder, and prints "SIZE IS_SYNCED"
//   store-tree MOST_BYTES     likewise
//   print-tar                 prints the layer's folder
//   remove                    empties the layer's folder

#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include <agentbox/error.hpp>

#include "base/crypto/crypto.hpp"
#include "base/protocol/image_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/tree.hpp"
#include "base/trees/unpacker.hpp"
#include "helpers/unpack/tar_files.hpp"

namespace agentbox::unpack {
namespace {

using protocol::image_source_place;
using protocol::layer_place;
using protocol::LayerForm;

constexpr std::uint64_t least_entry_charge = 1024;
constexpr std::uint64_t most_synced_singly = 200;

void print_part(const protocol::ImagePart& part) {
    std::string bytes;
    protocol::encode(part, bytes);
    std::string frame;
    protocol::Writer{frame}.put(bytes);
    sys::write_all(STDOUT_FILENO, frame);
}

void describe() {
    const Manifest manifest = read_manifest(image_source_place);
    protocol::SourceDescription description{manifest.configuration, {}};
    for (const auto& layer : manifest.layers) description.blobs.push_back(layer.stored_digest);
    print_part(description);
}

void print_stream(const Stream& stream) {
    for (auto piece = stream(); !piece.empty(); piece = stream()) print_part(protocol::FileData{piece});
}

/// The host checks what is printed against its digest. Only here can the blob's own digest be checked too.
void print_layer(std::uint32_t index, const Layer& layer, LayerForm form, const Stream& blob) {
    print_part(protocol::LayerStart{index});
    if (form == LayerForm::as_stored) return print_stream(blob);
    crypto::Sha256 hash;
    const Stream hashed = [&] {
        const auto piece = blob();
        if (!layer.stored_digest.empty()) hash.add(piece);
        return piece;
    };
    Archive compressed{hashed, Archive::Format::raw};
    if (compressed.next()) print_stream([&] { return compressed.read(); });
    while (!hashed().empty()) {
    }
    if (!layer.stored_digest.empty() && hash.finish() != layer.stored_digest)
        throw PolicyError{sys::format("the layer {} does not match its digest", sys::quoted(layer.member))};
}

/// An archive may be compressed as a whole, so it is read once for all the layers that it has as plain
/// members.
void print_layers(std::string forms) {
    const Manifest manifest = read_manifest(image_source_place);
    const auto print = [&](std::uint32_t index, const Stream& blob) {
        const auto form =
            static_cast<LayerForm>(std::exchange(forms.at(index), static_cast<char>(LayerForm::omitted)));
        print_layer(index, manifest.layers.at(index), form, blob);
    };
    const auto is_wanted = [&](std::size_t index) {
        return static_cast<LayerForm>(forms.at(index)) != LayerForm::omitted;
    };
    if (!manifest.configuration.empty() && !std::filesystem::is_directory(image_source_place)) {
        Archive archive{image_source_place};
        while (const auto member = archive.next()) {
            for (std::uint32_t index = 0;
                 index < forms.size() && member->entry.kind == trees::Entry::Kind::file; ++index) {
                if (!is_wanted(index) ||
                    normal_path(manifest.layers.at(index).member) != normal_path(member->entry.path))
                    continue;
                print(index, [&] { return archive.read(); });
                break;
            }
        }
    }
    for (std::uint32_t index = 0; index < forms.size(); ++index) {
        if (is_wanted(index)) print(index, open_member(image_source_place, manifest.layers.at(index).member));
    }
}

int print_tree() {
    std::optional<Archive> archive;
    std::optional<Member> first;
    try {
        first = archive.emplace(image_source_place).next();
    } catch (const PolicyError&) {
        return protocol::is_no_archive;
    }
    if (!first) return protocol::is_no_archive;
    trees::Encoder encoder{[](std::string_view bytes) { sys::write_all(STDOUT_FILENO, bytes); }};
    read_tar(*archive, std::move(first), Whiteouts::no, encoder);
    return 0;
}

/// Writes a layer, within a limit on its size.
class LayerWriter final : public trees::Sink {
public:
    explicit LayerWriter(std::uint64_t most) : most_{most} {}

    void add(const trees::Entry& entry) override {
        ++entries_;
        charge(least_entry_charge);
        prepaid_ = least_entry_charge;
        unpacker_.add(entry);
    }
    void begin_extent(trees::Extent extent) override {
        charge(extent.size - std::min(extent.size, std::exchange(prepaid_, 0)));
        unpacker_.begin_extent(extent);
    }
    void add_bytes(std::string_view bytes) override { unpacker_.add_bytes(bytes); }

    /// Syncing a whole file system waits for every other cell's files too, so a small layer is synced by
    /// itself.
    void finish() override {
        unpacker_.finish();
        const bool is_small = entries_ <= most_synced_singly;
        if (is_small) sync(layer_place);
        sys::write_all(STDOUT_FILENO, sys::format("{} {:d}", size_, is_small));
    }

private:
    void charge(std::uint64_t bytes) {
        if (bytes > most_ - size_) throw PolicyError{"it is larger than filesystem.image_size"};
        size_ += bytes;
    }

    static void sync(const std::filesystem::path& path) {
        const auto status = std::filesystem::symlink_status(path);
        if (!is_directory(status) && !is_regular_file(status)) return;
        sys::check(::fsync(sys::open_path(path, O_RDONLY).get()), "write {}", path.native());
        if (!is_directory(status)) return;
        for (const auto& name : sys::list_folder(path)) sync(path / name);
    }

    sys::Fd top_ = sys::open_path(layer_place, O_PATH);
    trees::Unpacker unpacker_{top_.get(), trees::Unpacker::Destination::layer};
    std::uint64_t most_;
    std::uint64_t size_ = 0;
    std::uint64_t prepaid_ = 0;
    std::uint64_t entries_ = 0;
};

void store_tar(std::uint64_t most) {
    LayerWriter writer{most};
    const Stream input = read_descriptor(sys::duplicate(STDIN_FILENO));
    Archive archive{input, Archive::Format::tar};
    read_tar(archive, archive.next(), Whiteouts::yes, writer);
    while (!input().empty()) {
    }
}

int run_action(const std::vector<std::string>& arguments) {
    const std::string& action = arguments.at(1);
    if (action == "print-tree") return print_tree();
    if (action == "describe") {
        describe();
    } else if (action == "print-layers") {
        print_layers(arguments.at(2));
    } else if (action == "store-tar") {
        store_tar(std::stoull(arguments.at(2)));
    } else if (action == "store-tree") {
        LayerWriter writer{std::stoull(arguments.at(2))};
        trees::Decoder{writer}.read_all(STDIN_FILENO);
    } else if (action == "print-tar") {
        print_as_tar(layer_place);
    } else if (action == "remove") {
        sys::try_remove_tree(layer_place);  // The folder itself is a mount, and stays.
    } else {
        throw HostError{"agentbox-unpack is started by libagentbox alone"};
    }
    return 0;
}

int fail(int status, const std::string& why) {
    static_cast<void>(std::fputs(why.c_str(), stderr));
    return status;
}

}  // namespace
}  // namespace agentbox::unpack

int main(int argc, char** argv) try {
    // libarchive converts names to the locale's encoding.
    static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));  // NOLINT(concurrency-mt-unsafe)
    return agentbox::unpack::run_action({argv, argv + argc});
} catch (const agentbox::HostError& error) {
    return agentbox::unpack::fail(agentbox::protocol::host_is_at_fault, error.what());
} catch (const std::system_error& error) {
    const int number = error.code().value();
    const bool is_the_stores =
        number == ENOSPC || number == EDQUOT || number == EPERM || number == EOPNOTSUPP;
    if (!is_the_stores) return agentbox::unpack::fail(1, error.what());
    return agentbox::unpack::fail(
        agentbox::protocol::host_is_at_fault,
        std::string{"the image store failed: "} + error.what() +
            ".\n  Run agentbox image prune, or set $AGENTBOX_CACHE to a folder on ext4, XFS or Btrfs "
            "with room; in a container, mount a volume for it.");
} catch (const std::exception& error) {
    return agentbox::unpack::fail(1, error.what());
}
