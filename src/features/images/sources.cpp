#include "features/images/sources.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"
#include "features/images/configuration.hpp"
#include "features/images/new_layer.hpp"
#include "levels/root/users_and_storage.hpp"

namespace agentbox::images {
namespace {

using protocol::LayerForm;

/// Whether the source is a plain root folder, and not an archive or an OCI layout, which has a manifest.
bool is_root_folder(const std::filesystem::path& source) {
    const auto has = [&](const char* name) { return sys::try_status(source / name).has_value(); };
    return std::filesystem::is_directory(source) &&
           (has("usr") || has("bin") || !(has("index.json") || has("manifest.json")));
}

/// The folder's owner becomes the image's root, and subordinate ids become what they are in a user namespace.
void pack_root_folder(const std::filesystem::path& source, Unreadable unreadable,
                      const trees::Output& output) try {
    const sys::Fd top = sys::open_path(source, O_RDONLY | O_DIRECTORY);
    const auto owner = sys::status_of(top.get());
    const auto subordinate = levels::find_subordinate_ids().value_or(protocol::SubordinateIds{~0U, ~0U});
    const auto in_image = [](std::uint32_t id, std::uint32_t root, std::uint32_t first) {
        if (id == root) return 0U;
        return id >= first ? id - first + 1 : id;
    };
    trees::Encoder encoder{output};
    const auto choose = [&](trees::Entry& entry) {
        entry.user = in_image(entry.user, owner.st_uid, subordinate.first_user);
        entry.group = in_image(entry.group, owner.st_gid, subordinate.first_group);
        const auto folder = sys::parent_of(entry.path);
        if (folder == "proc" || folder == "sys" || folder == "dev") return trees::Packer::Choice::leave;
        const int needed = entry.kind == trees::Entry::Kind::folder ? R_OK | X_OK : R_OK;
        const bool is_left = unreadable == Unreadable::leave_out && entry.kind != trees::Entry::Kind::link &&
                             ::faccessat(top.get(), entry.path.c_str(), needed, AT_EACCESS) != 0;
        return is_left ? trees::Packer::Choice::leave : trees::Packer::Choice::take;
    };
    trees::Packer{encoder, {.choose = choose}}.add_contents(top.get(), "");
    encoder.finish();
} catch (const std::system_error& error) {
    if (error.code() != std::errc::permission_denied) throw;
    throw PolicyError{
        sys::format("{}. Give a tar file of the folder, made by a user who can read it all", error.what())};
}

/// Nothing in a root folder is parsed, so the host reads it itself.
std::string add_root_folder(const StoreLock& lock, const Policy& policy, const std::filesystem::path& source,
                            Unreadable unreadable) {
    const auto room = policy.filesystem.image_size.bytes;
    crypto::Sha256 hash;
    std::uint64_t size = 0;
    pack_root_folder(source, unreadable, [&](std::string_view bytes) {
        size += bytes.size();
        if (size > longest_stream_for(room)) refuse_as_too_large();
        hash.add(bytes);
    });
    if (auto digest = hash.finish(); size_of_layer(digest)) return digest;
    NewLayer layer{lock, policy, NewLayer::Format::tree, room};
    pack_root_folder(source, unreadable, [&](std::string_view bytes) { layer.write(bytes); });
    return layer.finish();
}

protocol::SourceDescription describe_source(const Policy& policy, const std::filesystem::path& source) {
    std::optional<protocol::SourceDescription> description;
    read_image_parts(policy, source, {"describe"}, [&](const protocol::ImagePart& part) {
        const auto* given = std::get_if<protocol::SourceDescription>(&part);
        if (given == nullptr || description) refuse_image_output("a message out of turn");
        description = *given;
    });
    if (!description) refuse_image_output("no description");
    return *description;
}

/// Reads the layers of an archive or layout. That may take over the cell which reads it, so the host checks
/// each layer against its digest. It does so even for one that is stored already: otherwise a copy of an
/// image's configuration alone would give access to its files.
class LayerReader {
public:
    /// With no lock, the layers are only checked.
    LayerReader(const StoreLock* lock, const Policy& policy, protocol::SourceDescription description)
        : lock_{lock},
          policy_{policy},
          blobs_{std::move(description.blobs)},
          room_{policy.filesystem.image_size.bytes} {
        // A tar file of a root is one layer, whose digest is not known yet.
        digests_ = description.configuration.empty() ? std::vector<std::string>(1)
                                                     : settings_in(description.configuration).layers;
        if (blobs_.size() != digests_.size()) refuse_image_output("a configuration for other layers");
        std::set<std::string> seen;
        for (std::size_t index = 0; index < digests_.size(); ++index) {
            const auto& digest = digests_[index];
            // A known blob need not be decompressed.
            const bool is_known =
                look_up(Table::blob_to_layer, blobs_[index]) == digest && size_of_layer(digest);
            forms_ += static_cast<char>(is_known ? LayerForm::as_stored : LayerForm::uncompressed);
            if (!seen.insert(digest).second) forms_.back() = static_cast<char>(LayerForm::omitted);
        }
    }

    /// Returns the layers' digests.
    std::vector<std::string> read(const std::filesystem::path& source) {
        read_image_parts(policy_, source, {"print-layers", forms_}, [this](const protocol::ImagePart& part) {
            if (const auto* start = std::get_if<protocol::LayerStart>(&part))
                return begin_layer(start->index);
            const auto* data = std::get_if<protocol::FileData>(&part);
            if (data == nullptr || !index_) refuse_image_output("a message out of turn");
            if (data->bytes.size() > stream_left_) refuse_as_too_large();
            stream_left_ -= data->bytes.size();
            new_layer_ ? new_layer_->write(data->bytes) : hash_.add(data->bytes);
        });
        end_layer();
        if (forms_.find_first_not_of(static_cast<char>(LayerForm::omitted)) != std::string::npos)
            refuse_image_output("fewer layers than its configuration has");
        return digests_;
    }

private:
    void begin_layer(std::size_t index) {
        end_layer();
        if (index >= forms_.size() || forms_[index] == static_cast<char>(LayerForm::omitted))
            refuse_image_output("more layers than its configuration has");
        index_ = index;
        stream_left_ = longest_stream_for(room_);
        const auto& digest = digests_[index];
        if (lock_ == nullptr || (!digest.empty() && size_of_layer(digest))) return;
        if (!digest.empty()) {  // Of several processes that want a layer, one unpacks it.
            turn_ = sys::open_path(layer_folder(digest + ".lock"), O_RDONLY | O_CREAT, 0600);
            sys::check(sys::retry([&] { return ::flock(turn_.get(), LOCK_EX); }), "lock a layer");
            if (size_of_layer(digest)) return end_turn();
        }
        new_layer_.emplace(*lock_, policy_, NewLayer::Format::tar, room_);
    }

    void end_turn() {
        if (turn_) ::flock(turn_.get(), LOCK_UN);
        turn_.close();
    }

    void end_layer() {
        if (!index_) return;
        const auto index = *index_;
        index_.reset();
        std::string& digest = digests_[index];
        const auto form =
            static_cast<LayerForm>(std::exchange(forms_[index], static_cast<char>(LayerForm::omitted)));
        if (new_layer_) {
            digest = new_layer_->finish(digest.empty() ? std::nullopt : std::optional{digest});
        } else if (std::exchange(hash_, {}).finish() !=
                   (form == LayerForm::as_stored ? blobs_[index] : digest)) {
            refuse_image_output("a layer that does not match its digest");
        }
        new_layer_.reset();
        end_turn();
        if (lock_ == nullptr) return;
        const auto size = size_of_layer(digest).value_or(0);
        if (size > room_) refuse_as_too_large();
        room_ -= size;
        // A false entry could only let others have a layer that its author has just shown that they have.
        if (form == LayerForm::uncompressed && !look_up(Table::blob_to_layer, blobs_[index]))
            remember(Table::blob_to_layer, blobs_[index], digest);
    }

    const StoreLock* lock_;
    const Policy& policy_;
    std::vector<std::string> blobs_;
    std::vector<std::string> digests_;
    std::string forms_;  ///< Each becomes `omitted` once its layer has passed.
    std::uint64_t room_;

    std::optional<std::size_t> index_;
    std::uint64_t stream_left_ = 0;
    crypto::Sha256 hash_;
    sys::Fd turn_;
    std::optional<NewLayer> new_layer_;
};

}  // namespace

StoredImage add_from_path(const StoreLock& lock, const Policy& policy, const std::filesystem::path& source,
                          Unreadable unreadable) {
    const auto of_one_layer = [&](const std::string& layer) {
        return add_image(lock, with_layer(empty_configuration(), layer, "import"));
    };
    if (is_root_folder(source)) return of_one_layer(add_root_folder(lock, policy, source, unreadable));
    const auto description = describe_source(policy, source);
    const auto layers = LayerReader{&lock, policy, description}.read(source);
    return description.configuration.empty() ? of_one_layer(layers.front())
                                             : add_image(lock, description.configuration);
}

std::optional<std::string> verify_for_flat_image(const Policy& policy, const std::filesystem::path& source) {
    if (!sys::try_status(flat_image_folder("")) || is_root_folder(source)) return std::nullopt;
    const auto description = describe_source(policy, source);
    auto digest = crypto::sha256(description.configuration);
    if (description.configuration.empty() || !sys::try_status(flat_image_folder(digest))) return std::nullopt;
    LayerReader{nullptr, policy, description}.read(source);
    return digest;
}

}  // namespace agentbox::images
