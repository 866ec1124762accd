#include "features/audit/reader.hpp"

#include <chrono>
#include <thread>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "features/audit/files.hpp"

namespace agentbox::audit {
namespace {

constexpr std::size_t block_size = 1U << 20U;
constexpr auto longest_line = gibibytes(1);  // Far more than a writer can make.
constexpr int tries_during_rotation = 50;
constexpr auto pause_during_rotation = std::chrono::milliseconds{20};

void read_file(const std::string& path, int fd, std::uint64_t size, bool is_last, const LineVisitor& visit) {
    std::uint64_t number = 0;
    std::string line;
    const auto end_line = [&](bool has_newline) {
        // The JSON parser would take a NUL for the end of the text.
        auto record = line.ends_with('\0') ? Json{} : parse_object(line);
        const bool is_unfinished = is_last && !has_newline && record.is_null();
        visit({sys::format("{}:{}", sys::name_of(path), ++number), line, std::move(record), is_unfinished});
        line.clear();
    };
    for (std::uint64_t offset = 0; offset < size; offset += block_size) {
        const auto block = read_at(fd, offset, std::min<std::uint64_t>(block_size, size - offset));
        for (std::string_view rest = block; !rest.empty();) {
            const auto end = rest.find('\n');
            if (line.size() < longest_line.bytes) line += rest.substr(0, end);
            if (end == std::string_view::npos) break;
            end_line(true);
            rest.remove_prefix(end + 1);
        }
    }
    if (!line.empty()) end_line(false);
}

}  // namespace

LogEnd read_log(const std::filesystem::path& log, const LineVisitor& visit) {
    std::error_code missing;
    const std::string path =
        std::filesystem::weakly_canonical(std::filesystem::absolute(log, missing), missing);
    sys::Fd current;
    std::uint64_t size = 0;
    std::vector<std::string> parts;
    const auto with_error_context = [&](auto action) {
        try {
            return action();
        } catch (const std::system_error& error) {
            throw PolicyError{
                sys::format("cannot read the audit log {}: {}", sys::quoted(log.native()), error.what())};
        }
    };
    const auto open = [&] {
        try {
            const LockedFile file{path, LockedFile::Use::read};
            current = sys::duplicate(file.fd());
            size = size_of(file.fd());
            parts = rotated_parts(path);
        } catch (const std::system_error& error) {
            if (error.code() != std::errc::no_such_file_or_directory) throw;
            if (sys::try_status(sys::parent_of(path))) parts = rotated_parts(path);
            if (parts.empty()) throw PolicyError{sys::explain_missing(log)};
        }
    };
    with_error_context(open);
    // A writer rotates the file just before it adds a record, so an empty file may be only momentary.
    for (int tries = 0; size == 0 && !parts.empty() && tries < tries_during_rotation; ++tries) {
        std::this_thread::sleep_for(pause_during_rotation);
        with_error_context(open);
    }
    for (const auto& part : parts) {
        const sys::Fd file = with_error_context([&] { return sys::open_path(part, O_RDONLY | O_NONBLOCK); });
        read_file(part, file.get(), size_of(file.get()), false, visit);
    }
    read_file(path, current.get(), size, true, visit);
    return size == 0 && !parts.empty() ? LogEnd::lost : LogEnd::present;
}

}  // namespace agentbox::audit
