#include "features/images/images.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <ctime>
#include <filesystem>
#include <optional>
#include <string>

#include <agentbox/preparation.hpp>
#include <agentbox/sandbox.hpp>

#include "base/crypto/crypto.hpp"
#include "base/launcher/helper_process.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/images/unpack_output.hpp"
#include "levels/cache.hpp"

namespace agentbox::images {
namespace {

/// A cache entry that maps an archive or layout to its verified digest, so that it is not read again until
/// one of its files changes.
class VerifiedSource {
public:
    /// Construct this before reading the source, so that a change during the reading invalidates the entry.
    explicit VerifiedSource(const std::filesystem::path& source);

    [[nodiscard]] std::optional<std::string> digest() const;

    /// Does nothing in a cache that is read-only.
    void record(const std::string& digest) const;

private:
    std::optional<std::filesystem::path> entry_;
};

// Where file times are coarse, a file that changed this recently could change again and keep its time.
constexpr std::time_t seconds_to_settle = 2;

VerifiedSource::VerifiedSource(const std::filesystem::path& source) {
    namespace fs = std::filesystem;
    crypto::Sha256 state;
    // This uses ctime, which nobody can set, unlike mtime.
    const auto add = [&state, settled = std::time(nullptr) - seconds_to_settle](const fs::path& path) {
        struct stat status{};
        if (::lstat(path.c_str(), &status) != 0) return false;
        state.add(sys::format("{} {} {} {}.{}\n", status.st_dev, status.st_ino, status.st_size,
                              status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
        return status.st_ctim.tv_sec < settled;
    };
    try {
        const auto real = fs::canonical(source);
        if (!add(real)) return;
        if (fs::is_directory(real)) {
            for (const auto& entry : fs::recursive_directory_iterator{real}) {
                if (!add(entry.path())) return;
            }
        }
    } catch (const fs::filesystem_error&) {
        return;  // Reading the image will report the error, if it matters.
    }
    entry_ = levels::cache_folder() / "image-sources" / state.finish();
}

std::optional<std::string> VerifiedSource::digest() const {
    return entry_ ? sys::try_read_link(AT_FDCWD, *entry_) : std::nullopt;
}

void VerifiedSource::record(const std::string& digest) const {
    if (!entry_) return;
    std::error_code ignored;
    std::filesystem::create_directory(entry_->parent_path(), ignored);
    std::filesystem::create_symlink(digest, *entry_, ignored);  // A link is made whole or not at all.
}

constexpr const char* source_in_cell = "/image";
constexpr auto memory_besides_files = mebibytes(512);
constexpr auto largest_configuration = mebibytes(4);

Policy policy_for_unpacking(const Policy& given) {
    Policy policy;
    policy.warm = false;
    policy.observe.enabled = false;
    policy.limits.timeout = std::chrono::minutes{30};
    policy.limits.disk = given.filesystem.image_size;
    policy.limits.memory = ByteSize{(2 * given.filesystem.image_size.bytes) + memory_besides_files.bytes};
    policy.limits.cgroup = given.limits.cgroup;
    policy.limits.move_to_leaf = given.limits.move_to_leaf;
    policy.languages["python"].expose = {launcher::helper_folder() / "agentbox-unpack"};
    return policy;
}

std::filesystem::path cached_image(const std::string& digest) {
    return levels::cache_folder() / "images" / digest;
}

/// Whether the source is a plain root folder, and not an archive or an OCI layout, which has a manifest.
bool is_root_folder(const std::filesystem::path& source) {
    const auto has = [&](const char* name) { return sys::try_status(source / name).has_value(); };
    return std::filesystem::is_directory(source) &&
           (has("usr") || has("bin") || !(has("index.json") || has("manifest.json")));
}

/// Puts an image in the cache. Each run of agentbox-unpack has a new cell.
class ImageUnpacker {
public:
    ImageUnpacker(const Policy& policy, std::filesystem::path source)
        : source_{std::move(source)},
          most_{policy.filesystem.image_size.bytes},
          box_{policy_for_unpacking(policy), {.on_warning = [](std::string_view) {}, .single_call = true}} {}

    /// Nothing in a root folder is parsed, so the cell's digest of it can be trusted.
    std::string copy_root() {
        auto digest = read_tree("hash-root", source_, {});
        levels::fill_once(cached_image(digest), [&](const std::filesystem::path& partial) {
            if (read_tree("copy-root", source_, partial) != digest)
                throw PolicyError{"it changed while it was being read"};
        });
        return digest;
    }

    /// An archive may take over the cell that reads it. So the host computes the digest and verifies the
    /// layers, and the cell that makes the tree sees nothing but those.
    std::string unpack() {
        const auto configuration = read_configuration();
        auto digest = crypto::sha256(configuration);
        const bool is_new =
            levels::fill_once(cached_image(digest), [&](const std::filesystem::path& partial) {
                const auto verified = partial / "verified";
                verify_layers(configuration, verified);
                read_tree("apply-layers", verified, partial);
                std::filesystem::remove_all(verified);
            });
        // A cached image is verified too. Otherwise a copy of its configuration alone would give access to
        // its files.
        if (!is_new) verify_layers(configuration, {});
        return digest;
    }

private:
    void run_unpacker(const char* action, const std::filesystem::path& input,
                      const std::function<void(std::string_view)>& take_output) {
        Job job{.argv = {launcher::helper_folder() / "agentbox-unpack", action, source_in_cell,
                         std::to_string(most_)},
                .on_stdout = take_output};
        job.read.emplace_back(input, source_in_cell);
        const Result result = box_.exec(std::move(job));
        if (result.exit_code == 127)  // The dynamic loader's status for a missing library.
            throw HostError{sys::format(
                "an image needs libarchive and OpenSSL: {}\n  Run: sudo apt-get install libarchive13 libssl3",
                printable(sys::trim(result.err)))};
        if (result.exit_code == 2) throw HostError{sys::replace_all(printable(result.err), "\\x0a", "\n")};
        if (!result.ok())
            throw PolicyError{result.exit_code == 1 ? printable(result.err)
                                                    : "reading it " + result.summary()};
    }

    /// With no folder, it only finds the digest.
    std::string read_tree(const char* action, const std::filesystem::path& input,
                          const std::filesystem::path& folder) {
        ImageWriter writer{folder, most_};
        run_unpacker(action, input, [&](std::string_view bytes) { writer.accept(bytes); });
        return writer.digest();
    }

    std::string read_configuration() {
        std::string configuration;
        run_unpacker("print-configuration", source_, [&](std::string_view bytes) {
            if (configuration.append(bytes).size() > largest_configuration.bytes)
                refuse_image_output("a configuration that is too large");
        });
        return configuration;
    }

    void verify_layers(const std::string& configuration, const std::filesystem::path& folder) {
        LayerVerifier verifier{configuration, folder, protocol::layers_to_tree_ratio * most_};
        run_unpacker("print-layers", source_, [&](std::string_view bytes) { verifier.accept(bytes); });
        verifier.finish();
    }

    std::filesystem::path source_;
    std::uint64_t most_;
    Sandbox box_;
};

/// Unpacks the image unless it is in the cache, and returns its digest.
std::string ensure_cached(const Policy& policy, const std::filesystem::path& source) {
    if (is_root_folder(source)) return ImageUnpacker{policy, source}.copy_root();
    const VerifiedSource verified{source};
    if (const auto digest = verified.digest(); digest && sys::try_status(cached_image(*digest)))
        return *digest;
    auto digest = ImageUnpacker{policy, source}.unpack();
    verified.record(digest);
    return digest;
}

}  // namespace

levels::Runtimes runtimes_for(const Policy& policy) {
    if (!policy.filesystem.image) return {};
    const auto& source = *policy.filesystem.image;
    return sys::at_place("filesystem.image", [&] {
        const auto digest = ensure_cached(policy, source);
        const auto folder = cached_image(digest);
        levels::Runtimes image{std::filesystem::canonical(folder / "root"), "sha256:" + digest};
        const auto assignments = sys::try_read_file(folder / "environment").value_or("");
        for (const auto each : sys::split(assignments, {"\0", 1})) {
            if (const auto equals = each.find('='); equals != std::string_view::npos && equals > 0)
                image.environment[std::string{each.substr(0, equals)}] = each.substr(equals + 1);
        }
        return image;
    });
}

}  // namespace agentbox::images

std::string agentbox::unpack_image(const Policy& policy) {
    policy.validate();
    if (!policy.filesystem.image) throw PolicyError{"filesystem.image: the policy names none"};
    return sys::as_host_error([&] { return images::runtimes_for(policy).digest; });
}
