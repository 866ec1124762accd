// A workspace as a tar archive. The cell's own tar does the work, so no member is parsed on the host.

#include <unistd.h>

#include <algorithm>
#include <functional>

#include <agentbox/session.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/sys/replacement_file.hpp"
#include "host/planning/input_checker.hpp"
#include "host/session/saved_overlay.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {
namespace {

// Holes and hard links can make an archive exceed its cell's disk.
constexpr auto largest_archive = gibibytes(16);
constexpr auto longest_listing = mebibytes(256);  // Past this, a file may be saved twice.

[[noreturn]] void fail(const char* action, const std::filesystem::path& archive, std::string_view why) {
    throw PolicyError{sys::format("cannot {} {}: {}", action, sys::quoted(archive.native()), why)};
}

void check_tar(const Result& result) {
    if (!result.ok())
        throw RunError{
            sys::format("tar {}: {}", result.summary(),
                        printable(result.err.substr(0, std::min<std::size_t>(result.err.find('\n'), 500))))};
}

using Write = std::function<void(std::string_view)>;

Write keep_listing_in(std::string& listed) {
    return [&listed](std::string_view names) {
        if (listed.size() < longest_listing.bytes) listed += names;
    };
}

/// `first_names` each end in a NUL, and come before all that is found in the workspace.
Result pack(host::SessionImpl& session, const std::vector<std::string>& options, std::string first_names,
            const Write& write) {
    Job job{.argv = {"tar", "--create", "--sparse", "--one-file-system", "--format=posix",
                     "--quoting-style=literal"},
            .input = std::move(first_names),
            .env = {{"LC_ALL", "C"}},
            .cwd = session.workspace(),
            .on_stdout = write};
    job.argv.insert(job.argv.end(), options.begin(), options.end());
    job.argv.insert(job.argv.end(), {"--no-recursion", "--null", "--files-from=-", "--recursion",
                                     sys::format("--exclude={}*", sys::staging_prefix), "."});
    return session.start(std::move(job), host::Reader::library).wait();
}

Result pack_overlay(host::SessionImpl& session, const Write& write) {
    const Changes changes = session.changes();
    const auto record = host::record_of(changes, *session.baseline());
    write(host::as_tar_member(record));
    std::string listed;
    pack(session, {"--file=/dev/null", "--verbose"}, "", keep_listing_in(listed));
    Result result = pack(session, {}, host::names_that_tar_would_miss(changes, listed), write);
    if (!host::missed_only_the_hosts_files(result, record)) check_tar(result);
    if (!host::have_same_names(record, host::record_of(session.changes(), *session.baseline())))
        throw RunError{"files were added or removed while it was being saved; try again"};
    return result;
}

std::string record_in(const std::string& staging) {
    return sys::join(staging, protocol::OverlayRecord::member_name);
}

/// Runs tar in the cell on the archive, from the descriptor's current offset.
Result run_tar_on(host::SessionImpl& session, int archive, Job job) {
    auto piece = sys::read_all(archive, protocol::chunk_size);
    if (piece.starts_with("\x1F\x8B")) job.argv.emplace_back("--gzip");
    job.env = {{"LC_ALL", "C.UTF-8"}, {"LANGUAGE", "C"}};
    job.cwd = session.workspace();
    job.keep_input_open = true;
    Call call = session.start(std::move(job), host::Reader::library);
    while (!piece.empty() && call.write(piece)) piece = sys::read_all(archive, protocol::chunk_size);
    call.close_input();
    return call.wait();
}

/// See members_to_pass_over(). This needs to read the archive twice, so it returns nothing for a pipe.
std::string find_members_to_pass_over(host::SessionImpl& session, int archive, const std::string& staging) {
    if (session.baseline() == nullptr || !S_ISREG(sys::status_of(archive).st_mode)) return {};
    const auto run = [&](Job job) {
        const bool has_worked = run_tar_on(session, archive, std::move(job)).ok();
        sys::check(::lseek(archive, 0, SEEK_SET), "read the archive again");
        return has_worked;
    };
    if (!run({.argv = {"tar", "--extract", "--no-same-owner", "--occurrence", "--directory", staging,
                       protocol::OverlayRecord::member_name},
              .files = {{record_in(staging), ""}}}))
        return {};
    const auto saved = protocol::OverlayRecord::parse(
        session.run_file_operation(protocol::Action::read_file, record_in(staging), "", bounds::input));
    const auto record =
        host::choose_what_to_restore(saved, session.collect(session.workspace()), *session.baseline());
    std::string listed;
    const bool is_listed =
        run({.argv = {"tar", "--list", "--verbose", "--numeric-owner", "--quoting-style=c"},
             .on_stdout = keep_listing_in(listed)});
    return is_listed && listed.size() < longest_listing.bytes ? host::members_to_pass_over(record, listed)
                                                              : "";
}

/// The folder `staging` is made with an empty record, which an overlay's archive replaces.
void unpack_archive(host::SessionImpl& session, int archive, const std::string& staging) {
    const auto passed_over = record_in(staging) + "-passed-over";
    // Tar takes the end of its input for the end of the archive. Only --block-number tells which it met.
    Job job{.argv = {"tar", "--extract", "--no-same-owner", "--preserve-permissions", "--block-number",
                     "--anchored", "--no-wildcards", "--exclude-from", passed_over, "--directory", staging},
            .files = {{record_in(staging), ""},
                      {passed_over, find_members_to_pass_over(session, archive, staging)}}};
    const Result result = run_tar_on(session, archive, std::move(job));
    if (result.err.find("No space left on device") != std::string::npos ||
        result.err.find(": Wrote only ") != std::string::npos)
        throw RunError{"it does not fit in the cell; raise limits.disk"};
    check_tar(result);
    if (result.out.find("** Block of NULs **") == std::string::npos) throw RunError{"it is cut short"};
}

/// Removal fails if the folder was never made, or the session has ended.
bool try_remove_staging(Session& session, const std::string& staging) try {
    session.remove(staging, Recursive::yes);
    return true;
} catch (const Error&) {
    return false;
}

}  // namespace

void Session::save(const std::filesystem::path& archive, AllowMasked allow_masked) try {
    auto& session = impl();
    const host::RecordFiles records{session.dispatcher().ceiling(), session.dispatcher().options()};
    if (const auto name = records.named_by(archive)) fail("save", archive, "it is " + *name);
    sys::ReplacementFile file{archive, 0600};  // It may hold private files.
    std::uint64_t size = 0;
    const auto write = [&](std::string_view bytes) {
        size += bytes.size();
        if (size > largest_archive.bytes) throw std::system_error{EFBIG, std::generic_category()};
        sys::write_all(file.fd(), bytes);
    };
    const Result result =
        session.baseline() != nullptr ? pack_overlay(session, write) : pack(session, {}, "", write);
    if (session.baseline() == nullptr) check_tar(result);
    if (result.output_masked && allow_masked == AllowMasked::no)
        throw RunError{
            "a file holds a secret or matches a data-loss rule, and would be saved with that masked. "
            "Remove it, or give allow_masked"};
    file.commit();
} catch (const std::system_error& error) {
    fail("save", archive, error.code().message());
} catch (const RunError& error) {
    fail("save", archive, error.what());
}

void Session::restore(const std::filesystem::path& archive) {
    const auto staging = sys::random_staging_name();
    const auto clear_up = [&] { try_remove_staging(*this, staging); };
    try {
        unpack_archive(impl(), sys::open_path(sys::resolve_existing(archive), O_RDONLY).get(), staging);
        auto* baseline = impl().baseline();
        const auto record =
            protocol::OverlayRecord::parse(baseline != nullptr ? read_file(record_in(staging)) : "");
        if (baseline == nullptr || record.folder.empty()) {
            finish_restore(staging);
            return;
        }
        const auto upper = [&] { return impl().collect(impl().workspace()); };
        write_file(record_in(staging), host::choose_what_to_restore(record, upper(), *baseline).to_bytes());
        const auto restored = finish_restore(staging);
        host::note_restored_versions(record, restored, upper(), *baseline);
    } catch (const std::system_error& error) {
        clear_up();
        fail("restore", archive, error.code().message());
    } catch (const FileError& error) {
        clear_up();
        fail("restore", archive, sys::format("its files cannot be put in place: {}", error.what()));
    } catch (const RunError& error) {
        clear_up();
        fail("restore", archive, error.what());
    } catch (...) {
        clear_up();
        throw;
    }
}

std::string Session::finish_restore(const std::string& staging) {
    return impl().run_file_operation(protocol::Action::finish_restore, staging);
}

}  // namespace agentbox
