#include "base/trees/packer.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/protocol/channel.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::trees {
namespace {

constexpr std::size_t largest_attribute = 65'536;

/// Returns an empty descriptor if the name has gone since it was listed.
sys::Fd open_listed(int folder, const std::string& name, int flags, const std::string& path) {
    sys::Fd opened{::openat(folder, name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)};
    if (errno != ENOENT) sys::check(opened.get(), "read {}", path.empty() ? name : path);
    return opened;
}

}  // namespace

std::vector<Attribute> attributes_of(int file) {
    if (::flistxattr(file, nullptr, 0) <= 0) return {};
    std::string names(largest_attribute, '\0');
    names.resize(std::max<ssize_t>(::flistxattr(file, names.data(), names.size()), 0));
    std::vector<Attribute> attributes;
    for (const auto name : sys::split(names, {"\0", 1})) {
        if (!is_carried_attribute(name)) continue;
        Attribute& each =
            attributes.emplace_back(Attribute{std::string{name}, std::string(largest_attribute, '\0')});
        each.value.resize(
            std::max<ssize_t>(::fgetxattr(file, each.name.c_str(), each.value.data(), each.value.size()), 0));
    }
    std::ranges::sort(attributes, {}, &Attribute::name);
    return attributes;
}

void Packer::add_contents(int folder, const std::string& path) {
    for (const auto& name : sys::list_folder(folder)) add(folder, name, sys::join(path, name));
}

void Packer::add(int folder, const std::string& name, const std::string& path) {
    if (path.size() >= PATH_MAX) sys::throw_failure(ENAMETOOLONG, "read " + path.substr(0, 200));
    const auto status = sys::try_status(name, folder);
    if (!status && errno == ENOENT) return;
    if (!status) sys::throw_failure(errno, "read " + path);
    Entry entry{.path = path,
                .mode = static_cast<std::uint16_t>(status->st_mode & 07777U),
                .user = status->st_uid,
                .group = status->st_gid,
                .modified = sys::nanoseconds_of(status->st_mtim)};
    if (S_ISDIR(status->st_mode)) {
        entry.kind = Entry::Kind::folder;
    } else if (S_ISLNK(status->st_mode)) {
        entry.kind = Entry::Kind::link;
        entry.target = sys::try_read_link(folder, name).value_or("");
    } else if (S_ISFIFO(status->st_mode)) {
        entry.kind = Entry::Kind::pipe;
    } else if (!S_ISREG(status->st_mode)) {
        // In a layer a socket is left out too, but it still hides what was below it.
        if (!options_.is_layer) return;
        entry = {.path = path, .kind = Entry::Kind::gone};
    }
    const Choice choice = options_.choose ? options_.choose(entry) : Choice::take;
    if (entry.kind == Entry::Kind::folder && choice != Choice::leave)
        return add_folder(folder, name, std::move(entry), choice);
    if (choice != Choice::take) return;
    entry.kind == Entry::Kind::file ? add_file(folder, name, std::move(entry)) : emit(entry);
}

void Packer::add_folder(int parent, const std::string& name, Entry entry, Choice choice) {
    const sys::Fd folder = open_listed(parent, name, O_RDONLY | O_DIRECTORY, entry.path);
    if (!folder) return;
    entry.attributes = attributes_of(folder.get());
    char mark = 0;
    if (options_.is_layer && ::fgetxattr(folder.get(), opaque_attribute, &mark, 1) == 1 && mark == 'y') {
        emit({.path = entry.path, .kind = Entry::Kind::emptied});
        choice = Choice::take;
    }
    choice == Choice::take ? emit(entry) : awaiting_contents_.push_back(entry);
    add_contents(folder.get(), entry.path);
    if (!awaiting_contents_.empty() && awaiting_contents_.back().path == entry.path)
        awaiting_contents_.pop_back();
}

void Packer::add_file(int folder, const std::string& name, Entry entry) {
    const sys::Fd file = open_listed(folder, name, O_RDONLY, entry.path);
    if (!file) return;
    const auto status = sys::status_of(file.get());
    if (!S_ISREG(status.st_mode)) return;
    if (status.st_nlink > 1) {
        const auto [first, is_new] = first_names_.try_emplace({status.st_dev, status.st_ino}, entry.path);
        if (!is_new)
            return emit({.path = entry.path, .kind = Entry::Kind::hard_link, .target = first->second});
    }
    entry.size = status.st_size;
    entry.attributes = attributes_of(file.get());
    if (try_adding_without_text(file.get(), entry)) return;
    emit(entry);
    const bool has_holes = status.st_blocks * 512 < status.st_size;
    for (off_t end = 0; end < status.st_size;) {
        const off_t data = has_holes ? ::lseek(file.get(), end, SEEK_DATA) : end;
        if (data < 0 && errno == ENXIO) break;
        const off_t start = std::max(data, end);
        if (start >= status.st_size) break;
        const off_t hole = has_holes ? ::lseek(file.get(), start, SEEK_HOLE) : status.st_size;
        end = hole > start ? std::min(hole, status.st_size) : status.st_size;
        add_extent(file.get(), {static_cast<std::uint64_t>(start), static_cast<std::uint64_t>(end - start)},
                   entry.path);
    }
}

bool Packer::try_adding_without_text(int file, Entry entry) {
    constexpr std::size_t largest = std::size_t{1} << 20U;
    const std::string& unwanted = options_.left_out;
    if (unwanted.empty() || entry.size < unwanted.size() || entry.size > largest) return false;
    const auto contents = sys::read_all(file, largest);
    if (contents.find('\0') != std::string::npos || contents.find(unwanted) == std::string::npos)
        return false;
    const auto rest = sys::replace_all(contents, unwanted, "");
    entry.size = rest.size();
    emit(entry);
    if (!rest.empty()) sink_.begin_extent({0, rest.size()});
    for (std::size_t at = 0; at < rest.size(); at += protocol::chunk_size)
        sink_.add_bytes(std::string_view{rest}.substr(at, protocol::chunk_size));
    return true;
}

void Packer::add_extent(int file, Extent extent, const std::string& path) {
    sink_.begin_extent(extent);
    buffer_.resize(protocol::chunk_size);
    while (extent.size > 0) {
        const auto wanted = std::min<std::uint64_t>(extent.size, buffer_.size());
        const auto count = static_cast<std::size_t>(sys::check(
            ::pread(file, buffer_.data(), wanted, static_cast<off_t>(extent.offset)), "read {}", path));
        if (count == 0) sys::throw_failure(EAGAIN, sys::format("read {}, which shrank meanwhile", path));
        sink_.add_bytes({buffer_.data(), count});
        extent = {extent.offset + count, extent.size - count};
    }
}

void Packer::emit(const Entry& entry) {
    for (const auto& folder : std::exchange(awaiting_contents_, {})) sink_.add(folder);
    sink_.add(entry);
}

}  // namespace agentbox::trees
