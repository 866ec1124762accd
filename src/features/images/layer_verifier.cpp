#include "features/images/layer_verifier.hpp"

#include <sys/stat.h>

#include <utility>

#include <agentbox/error.hpp>
#include <nlohmann/json.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::images {
namespace {

std::vector<std::string> layer_digests_in(std::string_view configuration) try {
    return nlohmann::json::parse(configuration).at("rootfs").at("diff_ids").get<std::vector<std::string>>();
} catch (const nlohmann::json::exception&) {
    refuse_image_output("a configuration that names no layers");
}

}  // namespace

LayerVerifier::LayerVerifier(std::string_view configuration, std::filesystem::path folder,
                             std::uint64_t most_bytes)
    : folder_{std::move(folder)}, room_{most_bytes}, digests_{layer_digests_in(configuration)} {
    if (folder_.empty()) return;
    sys::make_folders(folder_);
    sys::check(::chmod(folder_.c_str(), 0755), "let a cell read the layers");
    sys::write_all(create(protocol::image_configuration_name).get(), configuration);
}

/// The mode is set explicitly, whatever the umask, because a root host's cells run as another user.
sys::Fd LayerVerifier::create(const std::string& name) const {
    sys::Fd file = sys::open_path(folder_ / name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    sys::check(::fchmod(file.get(), 0644), "let a cell read the layers");
    return file;
}

void LayerVerifier::accept(std::string_view bytes) {
    frames_.accept(bytes, [this](const protocol::ImagePart& part) { take(part); });
}

void LayerVerifier::take(const protocol::ImagePart& part) {
    if (verified_ == digests_.size()) refuse_image_output("more layers than its configuration has");
    if (!folder_.empty() && !file_) file_ = create(std::to_string(verified_));
    if (const auto* data = std::get_if<protocol::FileData>(&part)) {
        if (data->bytes.size() > room_) refuse_image_output("more than filesystem.image_size");
        room_ -= data->bytes.size();
        hash_.add(data->bytes);
        if (file_) sys::write_all(file_.get(), data->bytes);
        return;
    }
    if (!std::holds_alternative<protocol::ImageDigest>(part)) refuse_image_output("a message out of turn");
    const auto digest = std::exchange(hash_, {}).finish();
    if (digests_.at(verified_) != "sha256:" + digest && digests_.at(verified_) != digest)
        refuse_image_output("a layer that does not match its digest");
    file_.close();
    ++verified_;
}

void LayerVerifier::finish() const {
    if (verified_ < digests_.size()) refuse_image_output("fewer layers than its configuration has");
}

}  // namespace agentbox::images
