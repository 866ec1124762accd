#include "cli/results_file.hpp"

#include <sys/file.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>

namespace agentbox::cli {
namespace {

bool try_lock(const OpenFile& file) {
    return ::flock(file.fd(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool is_named(const OpenFile& file, const std::string& path) {
    struct stat opened{};
    struct stat named{};
    return ::fstat(file.fd(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
}

bool copy_replacing(const std::string& from, const std::string& to,
                    const std::map<std::uint64_t, std::string>& lines) {
    std::ifstream original{from};
    std::ofstream copy{to};
    std::string line;
    for (std::uint64_t number = 1; copy && std::getline(original, line); ++number) {
        const auto replacement = lines.find(number);
        copy << (replacement == lines.end() ? line : replacement->second) << '\n';
    }
    copy.close();
    return original.eof() && !original.bad() && !copy.fail();
}

bool copy_permissions(const OpenFile& from, const OpenFile& to) {
    struct stat status{};
    if (::fstat(from.fd(), &status) != 0) return false;
    // If the owners cannot be kept, the new group must not get the old group's permissions.
    const bool has_same_owners = ::fchown(to.fd(), status.st_uid, status.st_gid) == 0;
    return ::fchmod(to.fd(), status.st_mode & (has_same_owners ? 0777U : 0707U)) == 0;
}

}  // namespace

ResultsFile::ResultsFile(const std::string& path)
    : file_{std::make_unique<OpenFile>(path, O_RDWR | O_CREAT | O_APPEND)}, name_{file_->name()} {
    if (!file_->size()) {
        throw PolicyError{
            fmt::format("--results: {} is not a regular file; leave the option out to print them", name_)};
    }
    // Another batch may have just replaced the file with a rewritten copy.
    if (!try_lock(*file_) || !is_named(*file_, path))
        throw PolicyError{fmt::format("--results: another batch is writing to {}", name_)};
    std::error_code has_no_name;
    real_path_ = std::filesystem::canonical(path, has_no_name);
}

void ResultsFile::replace_lines(const std::map<std::uint64_t, std::string>& lines) {
    const auto require = [&](bool succeeded) {
        if (!succeeded) throw std::system_error{errno, std::generic_category(), "cannot rewrite " + name_};
    };
    std::string path = std::filesystem::path{real_path_}.replace_filename(".agentbox-results-XXXXXX");
    const int made = ::mkostemp(path.data(), O_CLOEXEC);
    require(made >= 0);
    ::close(made);
    try {
        auto copy = std::make_unique<OpenFile>(path, O_RDWR | O_APPEND);
        require(try_lock(*copy) && copy_replacing(real_path_, path, lines) &&
                copy_permissions(*file_, *copy) && ::fsync(copy->fd()) == 0 &&
                ::rename(path.c_str(), real_path_.c_str()) == 0);
        file_ = std::move(copy);
    } catch (const std::exception&) {
        ::unlink(path.c_str());
        throw;
    }
}

}  // namespace agentbox::cli
