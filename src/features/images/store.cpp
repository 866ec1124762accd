#include "features/images/store.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <set>

#include "base/crypto/crypto.hpp"
#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"
#include "features/images/configuration.hpp"
#include "features/images/unpack_cell.hpp"
#include "model/policy/image_name.hpp"

namespace agentbox::images {
namespace {

namespace fs = std::filesystem;

fs::path part_of_store(const char* name) {
    return sys::cache_folder() / name;
}

fs::path folder_of(Table table) {
    return part_of_store(table == Table::blob_to_layer ? "image-blobs" : "build-steps");
}

std::vector<std::string> names_in(const fs::path& folder) {
    const bool is_missing = ::access(folder.c_str(), F_OK) != 0 && errno == ENOENT;
    return is_missing ? std::vector<std::string>{} : sys::list_folder(folder);
}

/// Returns an empty descriptor if the file is missing, or another holds it.
sys::Fd try_lock_alone(const fs::path& path) {
    sys::Fd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    return file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(file) : sys::Fd{};
}

/// Files that subordinate ids own can be removed only from a cell.
void remove_work(const fs::path& folder, const Policy& policy) noexcept try {
    if (sys::try_remove_tree(folder)) return;
    UnpackCell{policy, {.layer = folder}, {"remove"}}.finish();
    sys::try_remove_tree(folder);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next WorkFolder tries again.
}

void replace_link(const fs::path& link, const std::string& target) {
    sys::make_cache_folder(link.parent_path());
    const auto staged = link.parent_path() / sys::random_staging_name();
    fs::create_symlink(target, staged);
    fs::rename(staged, link);
}

void sync_folder(const fs::path& folder) {
    sys::check(::fsync(sys::open_path(folder, O_RDONLY).get()), "write {}", folder.native());
}

}  // namespace

StoreLock::StoreLock(Purpose purpose) {
    sys::make_cache_folder(part_of_store("layers"), 0700);  // Layers have set-id programs.
    file_ = sys::open_path(part_of_store("layers"), O_RDONLY);
    sys::check(
        sys::retry([&] { return ::flock(file_.get(), purpose == Purpose::adding ? LOCK_SH : LOCK_EX); }),
        "lock the image store");
}

StoreLock::~StoreLock() {
    ::flock(file_.get(), LOCK_UN);  // Unlike close, it works while a fork holds a copy.
}

WorkFolder::WorkFolder(const Policy& policy) : policy_{policy} {
    const auto all = part_of_store("image-work");
    sys::make_cache_folder(all, 0700);
    for (const auto& name : sys::list_folder(all)) {
        if (const sys::Fd abandoned = try_lock_alone(all / name)) remove_work(all / name, policy);
    }
    // Another process may take it for abandoned before it is locked.
    while (!lock_ || sys::status_of(lock_.get()).st_nlink == 0) {
        path_ = all / sys::random_staging_name().substr(sys::staging_prefix.size());
        sys::check(::mkdir(path_.c_str(), 0700), "make a folder in {}", all.native());
        lock_ = try_lock_alone(path_);
    }
}

WorkFolder::~WorkFolder() {
    remove_work(path_, policy_);
}

fs::path layer_folder(const std::string& digest) {
    return part_of_store("layers") / digest;
}

std::optional<std::uint64_t> size_of_layer(const std::string& digest) {
    return sys::leading_number(sys::try_read_file(layer_folder(digest) / "size").value_or(""));
}

fs::path empty_layer_folder() {
    auto folder = part_of_store("empty-layer");
    sys::make_cache_folder(folder);
    ::chmod(folder.c_str(), 0755);  // Whatever the umask.
    return folder;
}

fs::path flat_image_folder(const std::string& digest) {
    return part_of_store("images") / digest;
}

std::optional<StoredImage> open_image(const std::string& digest) {
    if (!is_digest(digest)) return std::nullopt;
    sys::Fd file{::open((part_of_store("image-configurations") / digest).c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file && errno == ENOENT) return std::nullopt;
    sys::check(file ? sys::retry([&] { return ::flock(file.get(), LOCK_SH); }) : -1, "open the image {}",
               digest);
    if (sys::status_of(file.get()).st_nlink == 0) return std::nullopt;  // It was being pruned.
    auto configuration = sys::read_all(file.get());
    for (const auto& layer : settings_in(configuration).layers) {
        if (!size_of_layer(layer)) return std::nullopt;  // The user has deleted a part of the cache.
    }
    return StoredImage{digest, std::move(configuration), std::make_shared<sys::Fd>(std::move(file))};
}

std::optional<StoredImage> open_image_named(const std::string& name) {
    if (constexpr std::string_view prefix = "sha256:"; name.starts_with(prefix))
        return open_image(name.substr(prefix.size()));
    const auto link =
        policy::image_names_folder() / policy::link_for_image_name(policy::checked_image_name(name));
    // The name may pass to a new image, and the old one be removed, between the two steps.
    for (std::string tried;;) {
        const auto digest = sys::try_read_link(AT_FDCWD, link);
        if (!digest || digest == tried) return std::nullopt;
        if (auto image = open_image(tried = *digest)) return image;
    }
}

StoredImage require_image(const std::string& name) {
    if (auto image = open_image_named(name)) return std::move(*image);
    const auto similar = sys::closest(name, image_names());
    throw PolicyError{sys::format(
        "{} does not exist in the image store{} Get it with: agentbox image pull {}, or import one under "
        "that name",
        sys::quoted(name), similar ? sys::format("; did you mean {}?", sys::quoted(*similar)) : ".", name)};
}

StoredImage add_image(const StoreLock& /*lock*/, const std::string& configuration) {
    static_cast<void>(settings_in(configuration));
    const auto digest = crypto::sha256(configuration);
    const auto folder = part_of_store("image-configurations");
    if (!sys::try_status(folder / digest)) {
        sys::make_cache_folder(folder);
        const auto staged = folder / sys::random_staging_name();
        sys::create_file(staged, configuration);
        sys::check(::fsync(sys::open_path(staged, O_RDONLY).get()), "write {}", staged.native());
        // A link, since a rename could replace the file on which another process holds its lock.
        if (::link(staged.c_str(), (folder / digest).c_str()) != 0 && errno != EEXIST)
            sys::check(-1, "store the image {}", digest);
        ::unlink(staged.c_str());
    }
    if (auto image = open_image(digest)) return std::move(*image);
    throw HostError{"the image store was changed by hand while an image was being added; try again"};
}

void name_image(const StoreLock& /*lock*/, const StoredImage& image, const std::string& name) {
    const auto link =
        policy::image_names_folder() / policy::link_for_image_name(policy::checked_image_name(name));
    for (const char* part : {"layers", "image-configurations"}) sync_folder(part_of_store(part));
    replace_link(link, image.digest);
    sync_folder(link.parent_path());
}

std::vector<std::string> image_names() {
    std::vector<std::string> names;
    for (const auto& link : names_in(policy::image_names_folder())) {
        if (!link.starts_with('.')) names.push_back(policy::image_name_of_link(link));
    }
    return names;
}

std::optional<std::string> look_up(Table table, const std::string& key) {
    return is_digest(key) ? sys::try_read_link(AT_FDCWD, folder_of(table) / key) : std::nullopt;
}

void remember(Table table, const std::string& key, const std::string& value) {
    if (is_digest(key)) replace_link(folder_of(table) / key, value);
}

namespace {

/// Returns the layers of the images that stay.
std::set<std::string> remove_configurations(const std::optional<std::string>& only) {
    std::set<std::string> named;
    for (const auto& link : names_in(policy::image_names_folder()))
        named.insert(sys::try_read_link(AT_FDCWD, policy::image_names_folder() / link).value_or(""));
    std::set<std::string> needed;
    const auto folder = part_of_store("image-configurations");
    for (const auto& digest : names_in(folder)) {
        const bool is_wanted = is_digest(digest) && (named.contains(digest) || (only && only != digest));
        if (const sys::Fd unused = is_wanted ? sys::Fd{} : try_lock_alone(folder / digest)) {
            fs::remove(folder / digest);
        } else if (is_digest(digest)) {
            const auto layers = settings_in(sys::read_file(folder / digest)).layers;
            needed.insert(layers.begin(), layers.end());
        }
    }
    if (sys::try_status(folder))
        sync_folder(folder);  // After a crash, no image may name a layer that has gone.
    return needed;
}

}  // namespace

std::uint64_t remove_unused(const std::optional<std::string>& digest) {
    const WorkFolder removed{Policy{}};  // The slow part comes when this is destroyed, after the lock.
    const StoreLock lock{StoreLock::Purpose::removing};
    const auto needed = remove_configurations(digest);
    std::uint64_t freed = 0;
    for (const auto& layer : names_in(part_of_store("layers"))) {
        if (needed.contains(layer)) continue;
        freed += size_of_layer(layer).value_or(0);
        fs::rename(layer_folder(layer), removed.path() / layer);
    }
    if (digest) return freed;
    for (const auto& flat : names_in(part_of_store("images"))) {
        const sys::Fd unused = try_lock_alone(flat_image_folder(flat));
        if (!unused) continue;
        freed += sys::measure_tree(flat_image_folder(flat), ~std::uint64_t{0} / 2);
        fs::rename(flat_image_folder(flat), removed.path() / ("flat-" + flat));
    }
    for (const auto& key : names_in(folder_of(Table::blob_to_layer))) {
        if (!needed.contains(look_up(Table::blob_to_layer, key).value_or("")))
            fs::remove(folder_of(Table::blob_to_layer) / key);
    }
    sys::try_remove_tree(folder_of(Table::build_step_to_layer));
    return freed;
}

}  // namespace agentbox::images
