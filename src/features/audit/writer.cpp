#include "features/audit/writer.hpp"

#include <unistd.h>

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "features/audit/files.hpp"
#include "features/audit/record.hpp"

namespace agentbox::audit {
namespace {

constexpr mode_t owner_only = 0600;
constexpr auto smallest_part = kibibytes(4);

[[noreturn]] void not_a_log(std::string_view why) {
    throw std::system_error{EBADMSG, std::generic_category(),
                            sys::format("{}, so it is damaged or is no audit log; name another file", why)};
}

/// Searches the file backwards, a block at a time, with `find_last`. Returns the offset just after the byte
/// that it finds, or 0.
template <class Find>
std::uint64_t size_up_to(int fd, std::uint64_t size, Find find_last) {
    for (std::uint64_t block_bytes = 1; size > 0; block_bytes = 65'536) {
        const auto start = size - std::min(size, block_bytes);
        const auto last = find_last(read_at(fd, start, size - start));
        if (last != std::string::npos) return start + last + 1;
        size = start;
    }
    return 0;
}

std::uint64_t whole_lines(int fd, std::uint64_t size) {
    return size_up_to(fd, size, [](std::string_view piece) { return piece.rfind('\n'); });
}

/// A power cut can leave zeros in place of a file's last bytes.
std::uint64_t size_before_zeros(int fd, std::uint64_t size) {
    return size_up_to(fd, size, [](std::string_view piece) { return piece.find_last_not_of('\0'); });
}

std::optional<Seal> seal_ending_at(int fd, std::uint64_t end) {
    const auto size = std::min<std::uint64_t>(end, Seal::longest);
    return read_seal(read_at(fd, end - size, size));
}

Head head_of_lines(int fd, std::uint64_t size) {
    const auto seal = size == 0 ? std::nullopt : seal_ending_at(fd, size - 1);
    if (!seal) not_a_log("its last line is not a record");
    return seal->head;
}

/// Only a call's record shows that a log is signed, since an unsigned log may still hold signed reviews.
bool begins_with_a_signed_call(int fd) {
    constexpr std::size_t block_bytes = 65'536;
    if (read_at(fd, 0, 100).find(R"(Z","type":"start",)") == std::string::npos) return false;
    for (std::uint64_t at = 0, size = size_of(fd); at < size; at += block_bytes) {
        const auto newline = read_at(fd, at, block_bytes).find('\n');
        if (newline != std::string::npos)
            return !seal_ending_at(fd, at + newline).value_or(Seal{}).key.empty();
    }
    return false;
}

Head head_of_parts(const std::string& log) {
    const auto parts = rotated_parts(log);
    if (parts.empty()) return {};
    const sys::Fd last = sys::open_path(parts.back(), O_RDONLY);
    return head_of_lines(last.get(), size_of(last.get()));
}

}  // namespace

AuditLog resolved(AuditLog log) {
    namespace fs = std::filesystem;
    sys::at_place("audit_log", [&] {
        if (!log.path.has_filename() || log.path.native().find('\0') != std::string::npos)
            throw PolicyError{sys::format("{} does not name a file", sys::quoted(log.path.native()))};
        if (log.rotate_at < smallest_part) throw PolicyError{"rotate it at 4KiB or more"};
        const auto folder = sys::resolve_existing(log.path.has_parent_path() ? log.path.parent_path() : ".");
        std::error_code missing;
        const auto real = fs::canonical(log.path, missing);
        log.path = missing ? folder / log.path.filename() : real;
        if (!log.key.empty()) log.key = sys::resolve_existing(log.key);
    });
    return log;
}

template <class Action>
auto Writer::with_error_context(Action action) const {
    try {
        return action();
    } catch (const std::system_error& error) {
        throw HostError{
            sys::format("cannot write the audit log {}: {}", sys::quoted(log_.path.native()), error.what())};
    }
}

Writer::Writer(const AuditLog& log) : log_{resolved(log)} {
    if (!log_.key.empty()) key_.emplace(log_.key);
    with_error_context([&] {
        const LockedFile file{log_.path, LockedFile::Use::append};
        recover(file.fd());
        if (key_ || !begins_with_a_signed_call(file.fd())) return;
        throw PolicyError{sys::format("audit_log: {} is signed; give its key, or name another file",
                                      sys::quoted(log_.path.native()))};
    });
}

Head Writer::append(std::string_view type, std::string_view fields) const {
    return with_error_context([&] {
        while (true) {
            const LockedFile file{log_.path, LockedFile::Use::append};
            const Head head = recover(file.fd());
            if (size_of(file.fd()) < log_.rotate_at.bytes) return write(file.fd(), head, type, fields);
            const auto part = part_name(log_.path, head.seq);
            if (sys::try_status(part)) throw std::system_error{EEXIST, std::generic_category(), part};
            sys::check(::fdatasync(file.fd()), "flush it");  // A rotated part is never repaired.
            sys::check(::rename(log_.path.c_str(), part.c_str()), "rotate it");
        }
    });
}

/// Returns the log's head. If a killed writer or a power cut left part of a record, removes that and adds a
/// "repair" record.
Head Writer::recover(int fd) const {
    const auto status = sys::status_of(fd);
    const auto size = static_cast<std::uint64_t>(status.st_size);
    const auto whole = whole_lines(fd, size);
    Head head = whole == 0 ? head_of_parts(log_.path) : head_of_lines(fd, whole);
    const auto written = whole == size ? size : size_before_zeros(fd, size);
    const auto remnant = read_at(fd, whole, std::min<std::uint64_t>(written - whole, line_start.size()));
    if (!line_start.starts_with(remnant)) not_a_log("it ends with something that is not a record");
    if ((status.st_mode & 07777U) != owner_only) sys::check(::fchmod(fd, owner_only), "make it private");
    if (whole == size) return head;

    const auto seal = seal_ending_at(fd, written);
    const bool lacks_only_newline = seal && seal->prev == head.hash;
    const auto kept = lacks_only_newline ? written : whole;
    if (kept < size) sys::check(::ftruncate(fd, static_cast<off_t>(kept)), "repair it");
    if (lacks_only_newline) {
        sys::write_all(fd, "\n");
        head = seal->head;
    }
    if (kept == size) return head;
    return write(fd, head, "repair", sys::format(R"({{"dropped_bytes":{}}})", size - kept));
}

Head Writer::write(int fd, const Head& previous, std::string_view type, std::string_view fields) const {
    auto line = sys::format(R"({}"time":"{}","type":"{}",{})", line_start, timestamp(), type,
                            fields.substr(1, fields.size() - 2));
    Head head = add_seal(line, previous, key_ ? &*key_ : nullptr);
    const auto before = static_cast<off_t>(size_of(fd));
    try {
        sys::write_all(fd, line);
    } catch (const std::system_error&) {
        sys::check(::ftruncate(fd, before), "take back a part of a record");
        throw;
    }
    return head;
}

Moment now() {
    return std::chrono::floor<Moment::duration>(std::chrono::system_clock::now());
}

std::string timestamp(Moment time) {
    const auto day = std::chrono::floor<std::chrono::days>(time);
    const std::chrono::year_month_day date{day};
    const std::chrono::hh_mm_ss clock{time - day};
    return sys::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", int{date.year()}, unsigned{date.month()},
                       unsigned{date.day()}, clock.hours().count(), clock.minutes().count(),
                       clock.seconds().count(), clock.subseconds().count());
}

bool try_record_delivery(const Writer& log, const protocol::Incident& incident, std::string_view to,
                         int tries, const std::string& error) {
    try {
        log.append("delivery", dump({{"call_id", incident.call},
                                     {"incident", incident.id},
                                     {"to", to},
                                     {"delivered", error.empty()},
                                     {"tries", tries},
                                     {"error", error}}));
        return true;
    } catch (const HostError&) {
        return false;
    }
}

}  // namespace agentbox::audit
