#include "features/images/new_layer.hpp"

#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"

namespace agentbox::images {

std::uint64_t longest_stream_for(std::uint64_t room) {
    return (3 * room) +
           mebibytes(1).bytes;  // A tar file's headers can take more than a small file is charged.
}

void refuse_as_too_large() {
    throw PolicyError{"it is larger than filesystem.image_size"};
}

NewLayer::NewLayer(const StoreLock& /*lock*/, const Policy& policy, Format format, std::uint64_t room)
    : work_{policy}, folder_{work_.path() / "layer"}, room_{room}, stream_left_{longest_stream_for(room)} {
    sys::make_folders(folder_ / "root");
    sys::check(::chmod((folder_ / "root").c_str(), 0755), "make a layer");  // Whatever the umask.
    cell_.emplace(
        policy, UnpackCell::Reach{.layer = folder_ / "root"},
        std::vector<std::string>{format == Format::tar ? "store-tar" : "store-tree", std::to_string(room)});
}

void NewLayer::write(std::string_view bytes) {
    if (bytes.size() > stream_left_) refuse_as_too_large();
    stream_left_ -= bytes.size();
    hash_.add(bytes);
    if (cell_) cell_->write(bytes);
}

std::string NewLayer::finish(const std::optional<std::string>& expected) {
    auto digest = hash_.finish();
    if (expected && expected != digest) refuse_image_output("a layer that does not match its digest");
    const auto report = cell_ ? cell_->finish().out : "";
    cell_.reset();
    const auto size = sys::leading_number(report);
    if (!size || size > room_) refuse_image_output("no size");
    if (size_of_layer(digest)) return digest;

    sys::create_file(folder_ / "size", std::to_string(*size));
    const sys::Fd record = sys::open_path(folder_ / "size", O_RDONLY);
    const bool is_synced = report.ends_with(" 1");
    sys::check(is_synced ? ::fsync(record.get()) | ::fsync(sys::open_path(folder_, O_RDONLY).get())
                         : ::syncfs(record.get()),
               "write a layer");
    // Another process may have stored it meanwhile.
    if (::rename(folder_.c_str(), layer_folder(digest).c_str()) != 0 && !size_of_layer(digest))
        sys::check(-1, "store the layer {}", digest);
    return digest;
}

}  // namespace agentbox::images
