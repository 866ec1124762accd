#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/preparation.hpp>
#include <agentbox/sandbox.hpp>

// The store of images, which filesystem.image can name. See docs/reference/images.md. Each function that
// stores an image gives it `name`, in place of any image that had it, and returns its digest. Of `policy`,
// they use filesystem.image_size and the cgroup.
namespace agentbox {

struct ImageInfo {
    std::string name{};
    std::string digest{};
    std::uint64_t size = 0;  ///< Of all its layers, including those that other images share.
    std::uint64_t layers = 0;
    std::string configuration{};  ///< OCI's JSON, with its variables, user and entry point.
};

/// Stores a root folder, a tar file of one, an OCI layout, or an archive from `docker save`.
AGENTBOX_API std::string import_image(const std::filesystem::path& source, const std::string& name,
                                      const Policy& policy = Policy{Preset::task});

/// Fetches an image from a registry with skopeo, on the host's own network. By default its name is
/// `reference`.
AGENTBOX_API std::string pull_image(const std::string& reference, const std::string& name = {},
                                    const Policy& policy = Policy{Preset::task},
                                    const ProgressCallback& on_progress = {});

/// Writes an image as an OCI layout, in a folder that is new or empty.
AGENTBOX_API void export_image(const std::string& name, const std::filesystem::path& folder,
                               const Policy& policy = Policy{Preset::task});

/// Sorted by name.
AGENTBOX_API std::vector<ImageInfo> list_images();
AGENTBOX_API std::optional<ImageInfo> find_image(const std::string& name);

/// Removes a name, and the layers that nothing else uses. A Sandbox that has the image keeps it.
AGENTBOX_API void remove_image(const std::string& name);

/// Removes every image that has no name and no Sandbox, and the cache of builds. Returns the bytes freed.
AGENTBOX_API std::uint64_t prune_images();

struct BuildOptions {
    std::filesystem::path dockerfile{};  ///< By default, "Dockerfile" in the context.
    std::map<std::string, std::string> build_args{};
    std::string target{};  ///< A stage. By default, the last.
    bool pull = false;     ///< Pull the base images that are not stored.
    bool use_cache = true;
    /// Gets each step's line, and what it prints, which is untrusted.
    ProgressCallback on_progress{};
    Options sandbox{};  ///< For the steps' cells, as for a Sandbox.
};

/// Runs a Dockerfile. Each step has a cell under `policy`, but with root and a writable root. Throws
/// PolicyError for what it cannot do, and RunError if a step fails. Both name the line.
AGENTBOX_API std::string build(const std::filesystem::path& context, const std::string& name,
                               const Policy& policy = Policy{Preset::task}, const BuildOptions& options = {});

}  // namespace agentbox
