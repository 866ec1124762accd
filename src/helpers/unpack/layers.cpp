#include "helpers/unpack/layers.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <set>

#include <agentbox/error.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::unpack {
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

}  // namespace agentbox::unpack
