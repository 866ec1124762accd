#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

// The image store, in the cache. docs/reference/images.md describes its folders. Digests have no "sha256:".
//
// A reader takes no lock but its image's. Whoever adds to the store holds a StoreLock, so that what it has
// added is not pruned before an image names it.
namespace agentbox::images {

/// An image that stays in the store for as long as this, or a copy of `in_use`, lasts.
struct StoredImage {
    std::string digest;
    std::string configuration;
    std::shared_ptr<const sys::Fd> in_use;
};

class StoreLock {
public:
    enum class Purpose : bool { adding, removing };

    explicit StoreLock(Purpose purpose = Purpose::adding);
    ~StoreLock();
    AGENTBOX_IMMOVABLE(StoreLock);

private:
    sys::Fd file_;
};

/// A private folder in the store, for work in progress. It is removed afterwards. If its process is killed,
/// the next one to be made removes it.
class WorkFolder {
public:
    explicit WorkFolder(const Policy& policy);
    ~WorkFolder();
    AGENTBOX_IMMOVABLE(WorkFolder);

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

private:
    Policy policy_;
    std::filesystem::path path_;
    sys::Fd lock_;
};

/// It has the layer's files in `root`, and their size in `size`.
std::filesystem::path layer_folder(const std::string& digest);
std::optional<std::uint64_t> size_of_layer(const std::string& digest);

/// Stands in for the layers of an image that has none.
std::filesystem::path empty_layer_folder();

std::optional<StoredImage> open_image(const std::string& digest);

/// `name` may also be "sha256:DIGEST".
std::optional<StoredImage> open_image_named(const std::string& name);

/// The same, but throws a PolicyError that says how to get one.
StoredImage require_image(const std::string& name);

/// All its layers must be in the store.
StoredImage add_image(const StoreLock& lock, const std::string& configuration);
void name_image(const StoreLock& lock, const StoredImage& image, const std::string& name);
std::vector<std::string> image_names();

/// The store has tables that each map one digest to another. An entry only saves work, and may be dropped.
enum class Table : std::uint8_t { blob_to_layer, build_step_to_layer };
std::optional<std::string> look_up(Table table, const std::string& key);
void remember(Table table, const std::string& key, const std::string& value);

/// An image that version 1 of the cache has whole, with every file readable and no owners.
std::filesystem::path flat_image_folder(const std::string& digest);

/// Removes an image, or with no digest every image, unless it has a name or is in use. Then removes the
/// layers that no image has. Returns their size.
std::uint64_t remove_unused(const std::optional<std::string>& digest);

}  // namespace agentbox::images
