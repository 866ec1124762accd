#include "features/images/unpack_output.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::images {

void refuse_image_output(std::string_view what) {
    throw PolicyError{sys::format("reading it gave {}", what)};
}

void ImageFrames::accept(std::string_view bytes,
                         const std::function<void(const protocol::ImagePart&)>& take) try {
    using Length = std::uint32_t;
    std::string_view rest = pending_.append(bytes);
    while (rest.size() >= sizeof(Length)) {
        const auto length = protocol::Reader{rest}.read<Length>();
        if (length > 2 * protocol::chunk_size) refuse_image_output("a message that is too large");
        if (rest.size() < sizeof length + length) break;
        take(protocol::decode<protocol::ImagePart>(rest.substr(sizeof length, length)));
        rest.remove_prefix(sizeof length + length);
    }
    pending_.erase(0, pending_.size() - rest.size());
} catch (const protocol::ProtocolError& error) {
    refuse_image_output(error.what());
}

namespace {

using Kind = protocol::Node::Kind;

constexpr std::uint64_t least_entry_charge = 1024;
constexpr std::uint64_t digest_frame = 128;

}  // namespace

ImageWriter::ImageWriter(const std::filesystem::path& folder, std::uint64_t most_bytes)
    : bytes_left_{most_bytes + digest_frame}, entries_left_{(most_bytes / least_entry_charge) + 64} {
    if (folder.empty()) return;
    sys::make_folders(folder / "root");
    root_ = sys::open_path(folder / "root", O_RDONLY | O_DIRECTORY);
    environment_ = sys::open_path(folder / "environment", O_WRONLY | O_CREAT | O_EXCL, 0644);
}

void ImageWriter::accept(std::string_view bytes) {
    if (bytes.size() > bytes_left_) refuse_image_output("more than filesystem.image_size");
    bytes_left_ -= bytes.size();
    frames_.accept(bytes, [this](const protocol::ImagePart& part) { take(part); });
}

const std::string& ImageWriter::digest() const {
    if (digest_.size() != 64 || !sys::from_hex(digest_)) refuse_image_output("no digest");
    return digest_;
}

void ImageWriter::take(const protocol::ImagePart& part) {
    if (const auto* data = std::get_if<protocol::FileData>(&part)) return add(data->bytes);
    end_file();
    if (const auto* digest = std::get_if<protocol::ImageDigest>(&part)) {
        digest_ = digest->hex;
        return;
    }
    if (!root_) refuse_image_output("a message out of turn");
    if (entries_left_-- == 0) refuse_image_output("more files than filesystem.image_size has room for");
    if (const auto* entry = std::get_if<protocol::PutFile>(&part)) begin(*entry);
    if (const auto* variable = std::get_if<protocol::ImageVariable>(&part))
        sys::write_all(environment_.get(), variable->assignment + '\0');
    if (const auto* link = std::get_if<protocol::HardLink>(&part)) {
        sys::check(::linkat(folder_of(link->to).get(), sys::name_of(link->to).c_str(),
                            folder_of(link->path).get(), sys::name_of(link->path).c_str(), 0),
                   "link {}", sys::quoted(link->path));
    }
}

sys::Fd ImageWriter::folder_of(const std::string& path) const {
    sys::Fd folder = sys::try_open_beneath(root_.get(), sys::parent_of(path), O_PATH | O_DIRECTORY);
    if (!folder || path.find('\0') != std::string::npos)
        refuse_image_output(sys::format("the path {}", sys::quoted(path)));
    return folder;
}

/// Modes are set explicitly, whatever the umask, because a root host's cells run as another user.
void ImageWriter::begin(const protocol::PutFile& entry) {
    entry_ = entry;
    const sys::Fd folder = folder_of(entry.path);
    const auto name = sys::name_of(entry.path);
    if (entry.node.kind == Kind::link) return;
    if (entry.node.kind == Kind::file) {
        file_ = sys::open_at(folder.get(), name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    } else {
        sys::check(::mkdirat(folder.get(), name.c_str(), 0700), "make {}", sys::quoted(entry.path));
    }
    const bool is_plain = file_ && (entry.node.mode & S_IXUSR) == 0;
    sys::check(::fchmodat(folder.get(), name.c_str(), is_plain ? 0644 : 0755, 0), "make {}",
               sys::quoted(entry.path));
}

void ImageWriter::add(std::string_view bytes) {
    if (file_) return sys::write_all(file_.get(), bytes);
    if (!root_ || entry_.node.kind != Kind::link) refuse_image_output("a message out of turn");
    sys::check(::symlinkat(std::string{bytes}.c_str(), folder_of(entry_.path).get(),
                           sys::name_of(entry_.path).c_str()),
               "make the link {}", sys::quoted(entry_.path));
}

/// Modification times are kept, because Python ignores a .pyc file if its source's time differs.
void ImageWriter::end_file() {
    const timespec time{entry_.node.modified.value_or(0) / std::nano::den, 0};
    const std::array times{time, time};
    if (file_) ::futimens(file_.get(), times.data());
    file_.close();
    entry_ = {};
}

namespace {

std::vector<std::string> layer_digests_in(std::string_view configuration) try {
    return nlohmann::json::parse(configuration).at("rootfs").at("diff_ids").get<std::vector<std::string>>();
} catch (const nlohmann::json::exception&) {
    refuse_image_output("a configuration that names no layers");
}

}  // namespace

LayerVerifier::LayerVerifier(std::string_view configuration, std::filesystem::path folder,
                             std::uint64_t most_bytes)
    : folder_{std::move(folder)}, bytes_left_{most_bytes}, digests_{layer_digests_in(configuration)} {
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
        if (data->bytes.size() > bytes_left_) refuse_image_output("more than filesystem.image_size");
        bytes_left_ -= data->bytes.size();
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
