#include "features/images/image_writer.hpp"

#include <unistd.h>

#include <array>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::images {
namespace {

using Kind = protocol::Node::Kind;

constexpr std::uint64_t least_entry_charge = 1024;
constexpr std::uint64_t digest_frame = 128;

}  // namespace

ImageWriter::ImageWriter(const std::filesystem::path& folder, std::uint64_t most_bytes)
    : room_{most_bytes + digest_frame}, entries_left_{(most_bytes / least_entry_charge) + 64} {
    if (folder.empty()) return;
    sys::make_folders(folder / "root");
    root_ = sys::open_path(folder / "root", O_RDONLY | O_DIRECTORY);
    environment_ = sys::open_path(folder / "environment", O_WRONLY | O_CREAT | O_EXCL, 0644);
}

void ImageWriter::accept(std::string_view bytes) {
    if (bytes.size() > room_) refuse_image_output("more than filesystem.image_size");
    room_ -= bytes.size();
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

}  // namespace agentbox::images
