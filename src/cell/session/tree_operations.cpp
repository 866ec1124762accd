#include "cell/session/tree_operations.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"
#include "base/trees/unpacker.hpp"

namespace agentbox::cell::session {
namespace {

using trees::Packer;
using trees::Unpacker;

/// The worker's input is the upper layer of the root.
void pack_changes(trees::Sink& sink, const Additions& additions) {
    const auto choose = [&](const trees::Entry& entry) {
        if (sys::name_of(entry.path).starts_with(sys::staging_prefix)) return Packer::Choice::leave;
        return additions.paths.contains("/" + entry.path) ? Packer::Choice::take_if_not_empty
                                                          : Packer::Choice::take;
    };
    Packer{sink, {.is_layer = true, .choose = choose, .left_out = additions.text}}.add_contents(
        sys::open_at(STDIN_FILENO, ".", O_RDONLY).get(), "");
}

void pack_tree(trees::Sink& sink, const std::string& path) {
    std::error_code error;
    const std::string real = std::filesystem::canonical(path, error);
    if (error) sys::throw_failure(error.value(), "read " + path);
    // A copy of "/" leaves out /proc and its like.
    const auto choose = [&](const trees::Entry& entry) {
        const auto whole = sys::join(real, entry.path);
        return std::ranges::count(layout::own_mounts_in_image, whole) > 0 ? Packer::Choice::leave
                                                                          : Packer::Choice::take;
    };
    Packer packer{sink, {.choose = choose}};
    if (std::filesystem::is_directory(real))
        return packer.add_contents(sys::open_path(real, O_RDONLY).get(), "");
    packer.add(AT_FDCWD, real, "");
}

}  // namespace

void perform_tree_operation(const protocol::Start& start, const Additions& additions) {
    using protocol::Action;
    const std::string& path = start.argv.front();
    if (start.action == Action::pack_tree || start.action == Action::pack_changes) {
        if (start.argv.back() == protocol::after_killing_all && start.argv.size() > 1) ::kill(-1, SIGKILL);
        trees::Encoder encoder{[](std::string_view bytes) { sys::write_all(STDOUT_FILENO, bytes); }};
        start.action == Action::pack_tree ? pack_tree(encoder, path) : pack_changes(encoder, additions);
        return encoder.finish();
    }
    sys::make_folders(path);
    const sys::Fd top = sys::open_path(path, O_PATH | O_DIRECTORY);
    Unpacker unpacker{top.get(), start.action == Action::unpack_tree ? Unpacker::Destination::cell
                                                                     : Unpacker::Destination::branch};
    trees::Decoder{unpacker}.read_all(STDIN_FILENO);
}

}  // namespace agentbox::cell::session
