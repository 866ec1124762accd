// Writes a stored image as an OCI layout. The store keeps no tar files, so each layer is packed anew, and has
// a new digest.

#include <unistd.h>

#include <agentbox/images.hpp>

#include <nlohmann/json.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/tree.hpp"
#include "features/images/configuration.hpp"
#include "features/images/store.hpp"
#include "features/images/unpack_cell.hpp"
#include "model/policy/checks.hpp"

namespace agentbox {
namespace {

class LayoutWriter {
public:
    using Json = nlohmann::json;

    explicit LayoutWriter(std::filesystem::path folder) : folder_{std::move(folder)} {
        sys::make_folders(blobs_);
    }

    void write(const images::StoredImage& image, const std::string& name, const Policy& policy) const {
        Json layers = Json::array();
        std::vector<std::string> digests;
        for (const auto& layer : images::settings_in(image.configuration).layers) {
            layers.push_back(add_blob("layer.v1.tar", [&](const OutputCallback& output) {
                images::UnpackCell{
                    policy, {.layer = images::layer_folder(layer) / "root"}, {"print-tar"}, output}
                    .finish();
            }));
            digests.push_back(
                layers.back()["digest"].get<std::string>().substr(std::string_view{"sha256:"}.size()));
        }
        const Json manifest{
            {"schemaVersion", 2},
            {"mediaType", "application/vnd.oci.image.manifest.v1+json"},
            {"config", add_text("config.v1+json", images::with_layers_renamed(image.configuration, digests))},
            {"layers", layers}};
        Json entry = add_text("manifest.v1+json", manifest.dump());
        const auto colon = name.find(':', name.rfind('/') + 1);
        entry["annotations"]["org.opencontainers.image.ref.name"] =
            colon == std::string::npos ? "latest" : name.substr(colon + 1);
        sys::create_file(folder_ / "index.json",
                         Json{{"schemaVersion", 2}, {"manifests", Json::array({entry})}}.dump());
        sys::create_file(folder_ / "oci-layout", R"({"imageLayoutVersion":"1.0.0"})");
    }

private:
    /// Returns its descriptor.
    Json add_blob(const char* type, const std::function<void(const OutputCallback&)>& produce) const {
        const auto staged = blobs_ / "new";
        const sys::Fd file = sys::open_path(staged, O_WRONLY | O_CREAT | O_EXCL, 0644);
        crypto::Sha256 hash;
        produce([&](std::string_view bytes) {
            hash.add(bytes);
            sys::write_all(file.get(), bytes);
        });
        const auto digest = hash.finish();
        std::filesystem::rename(staged, blobs_ / digest);
        return {{"mediaType", sys::format("application/vnd.oci.image.{}", type)},
                {"digest", "sha256:" + digest},
                {"size", sys::status_of(file.get()).st_size}};
    }

    Json add_text(const char* type, const std::string& text) const {
        return add_blob(type, [&](const OutputCallback& output) { output(text); });
    }

    std::filesystem::path folder_;
    std::filesystem::path blobs_ = folder_ / "blobs/sha256";
};

}  // namespace

void export_image(const std::string& name, const std::filesystem::path& folder, const Policy& policy) {
    const auto image = sys::as_host_error([&] { return images::require_image(name); });
    const auto whole = policy::host_path(folder, {});
    if (std::error_code error;
        sys::try_status(whole) && !(is_directory(whole, error) && is_empty(whole, error)))
        throw PolicyError{sys::format("{} exists; name a new folder", sys::quoted(folder.native()))};
    sys::resolve_existing(whole.parent_path());
    const auto staged = whole.parent_path() / sys::random_staging_name();
    try {
        sys::as_host_error([&] {
            LayoutWriter{staged}.write(image, name, policy);
            std::filesystem::rename(staged, whole);
        });
    } catch (const Error&) {
        sys::try_remove_tree(staged);
        throw;
    }
}

}  // namespace agentbox
