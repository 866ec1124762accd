#include "cell/files.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include <agentbox/job.hpp>

#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox::cell {
namespace {

using Reason = protocol::Omitted::Reason;

class Collector {
public:
    Collector(protocol::ChannelFromCell& host, const protocol::Start& start)
        : host_{host}, skip_{start.skip}, bytes_left_{start.most_file_bytes} {}

    void visit_folder(int folder, const std::string& path, std::size_t depth) {
        for (const auto& name : sys::list_folder(folder)) {
            const auto child = sys::join(path, name);
            if (full_) return;
            visit(folder, name, child, depth);
            if (host_.unsent() > protocol::chunk_size) host_.drain();
        }
    }

private:
    void visit(int folder, const std::string& name, const std::string& path, std::size_t depth) {
        const auto status = sys::try_status(name, folder);
        const auto mode = status ? status->st_mode : 0;
        if (path == skip_ && !S_ISDIR(mode)) return;
        if (!S_ISDIR(mode) && !S_ISREG(mode))
            return omit(path, S_ISLNK(mode) ? Reason::link : Reason::special);
        if (!sys::is_utf8(name)) return omit(path, Reason::bad_name);
        if (path.size() > bounds::name || (S_ISDIR(mode) && depth == bounds::depth))
            return omit(path, Reason::too_deep);

        // The program may have taken its own permissions away, and init has no others.
        const mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
        if ((mode & needed) != needed) ::fchmodat(folder, name.c_str(), S_IRWXU, 0);
        const sys::Fd opened = sys::try_open_beneath(folder, name, O_RDONLY, false);
        if (!opened && errno == EXDEV) return;  // An input or a runtime is mounted here.
        if (!opened) return omit(path, Reason::unreadable);
        if (S_ISDIR(mode)) return visit_folder(opened.get(), path, depth + 1);
        send_file(opened.get(), path);
    }

    void send_file(int file, const std::string& path) {
        std::uint64_t size = sys::status_of(file).st_size;  // Holes and hard links count in full.
        if (size > bytes_left_) return omit(path, Reason::too_large);
        if (!count_entry(path)) return;
        bytes_left_ -= size;
        host_.post(protocol::GotFile{path, size});
        std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
        while (size > 0) {
            const auto count = ::read(file, buffer.data(), std::min<std::uint64_t>(size, buffer.size()));
            sys::check(count > 0 ? 0 : -1, "read a file of the workspace");
            host_.post(protocol::FileData{{buffer.data(), static_cast<std::size_t>(count)}});
            size -= count;
            if (size > 0) host_.drain();
        }
    }

    void omit(const std::string& path, Reason reason) {
        if (count_entry(path)) host_.post(protocol::Omitted{path, reason});
    }

    bool count_entry(const std::string& path) {
        name_bytes_ += path.size();
        if (++entries_ <= bounds::files && name_bytes_ <= protocol::most_name_bytes) return true;
        full_ = true;
        host_.post(protocol::Omitted{".", Reason::too_many});
        return false;
    }

    protocol::ChannelFromCell& host_;
    std::string skip_;
    std::uint64_t bytes_left_;
    std::size_t entries_ = 0;
    std::size_t name_bytes_ = 0;
    bool full_ = false;
};

bool holds_only(int folder, const std::string& file) {
    return std::ranges::all_of(sys::list_folder(folder), [&](const std::string& name) {
        const auto status = name == file ? sys::try_status(name, folder) : std::nullopt;
        return status && !S_ISDIR(status->st_mode);
    });
}

}  // namespace

std::optional<protocol::Start> receive_files(protocol::ChannelFromCell& host, const PrivateFolder& folder) {
    sys::Fd file;
    while (auto message = host.await()) {
        try {
            if (const auto* put = std::get_if<protocol::PutFile>(&*message)) {
                const auto path = folder.relocated(put->path);
                if (sys::parent_of(put->path) != layout::workspace) sys::make_folders(sys::parent_of(path));
                file = sys::open_path(path, O_WRONLY | O_CREAT | O_EXCL, put->executable ? 0755 : 0644);
            } else if (const auto* data = std::get_if<protocol::FileData>(&*message)) {
                sys::write_all(file.get(), data->bytes);
            } else {
                return std::get<protocol::Start>(std::move(*message));
            }
        } catch (const std::system_error& error) {
            const int code = error.code().value();
            if (code == ENOSPC)
                throw PolicyError{"the call's files do not fit in the cell; raise limits.disk"};
            if (code != EROFS && code != EEXIST && code != ENOTDIR) throw;
            throw PolicyError{
                fmt::format("a file of the call collides with a read-only path: {}", error.what())};
        }
    }
    return std::nullopt;
}

void send_files(protocol::ChannelFromCell& host, const protocol::Start& start, void (*await_deaths)()) {
    // The program may have put a link in its place, or taken its permissions away.
    const auto open = [&](int flags) {
        return sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + start.collect,
                                     flags | O_DIRECTORY);
    };
    if (const sys::Fd folder = open(O_RDONLY); folder && holds_only(folder.get(), start.skip)) return;
    await_deaths();
    if (open(O_PATH)) ::chmod(start.collect.c_str(), S_IRWXU);
    const sys::Fd folder = open(O_RDONLY);
    if (folder) Collector{host, start}.visit_folder(folder.get(), "", 1);
}

}  // namespace agentbox::cell
