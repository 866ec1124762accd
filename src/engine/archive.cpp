// A workspace as a tar archive. The cell's own tar does the work, so no archive is parsed on the host.

#include <unistd.h>

#include <array>
#include <random>

#include <agentbox/session.hpp>

#include "policy/checks.hpp"
#include "policy/wording.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"

namespace agentbox {
namespace {

constexpr auto largest_archive = gibibytes(16);  // Holes and hard links can make one larger than its cell.

[[noreturn]] void fail(const char* action, const std::filesystem::path& archive, std::string_view why) {
    throw PolicyError{sys::format("cannot {} {}: {}", action, policy::quoted(archive.native()), why)};
}

void check_tar(const Result& result) {
    if (!result.ok())
        throw RunError{
            sys::format("tar {}: {}", result.summary(),
                        printable(result.err.substr(0, std::min<std::size_t>(result.err.find('\n'), 500))))};
}

}  // namespace

/// The archive is replaced only once the new one is whole.
void Session::save(const std::filesystem::path& archive) {
    const auto partial = sys::format("{}.{:08x}", archive.native(), std::random_device{}());
    try {
        const sys::Fd file = sys::open_path(partial, O_WRONLY | O_CREAT | O_EXCL, 0666);
        std::uint64_t size = 0;
        const auto write = [&](std::string_view bytes) {
            size += bytes.size();
            if (size > largest_archive.bytes) throw std::system_error{EFBIG, std::generic_category()};
            sys::write_all(file.get(), bytes);
        };
        check_tar(exec({.argv = {"tar", "--create", "--sparse", "--one-file-system", "--format=posix", "."},
                        .on_stdout = write}));
        sys::check(::fsync(file.get()) == 0 ? ::rename(partial.c_str(), archive.c_str()) : -1, "save");
    } catch (const std::system_error& error) {
        ::unlink(partial.c_str());
        fail("save", archive, error.code().message());
    } catch (const RunError& error) {
        ::unlink(partial.c_str());
        fail("save", archive, error.what());
    } catch (...) {
        ::unlink(partial.c_str());
        throw;
    }
}

void Session::restore(const std::filesystem::path& archive) try {
    const sys::Fd file = sys::open_path(policy::resolve_existing(archive), O_RDONLY);
    std::array<char, 65'536> buffer{};
    const auto read = [&] {
        const auto count =
            sys::check(sys::retry([&] { return ::read(file.get(), buffer.data(), buffer.size()); }), "read");
        return std::string_view{buffer.data(), static_cast<std::size_t>(count)};
    };
    auto piece = read();
    Job job{.argv = {"tar", "--extract", "--no-same-owner"}, .keep_input_open = true};
    if (piece.starts_with("\x1F\x8B")) job.argv.emplace_back("--gzip");
    Call call = start(std::move(job));
    while (!piece.empty() && call.write(piece)) piece = read();
    call.close_input();
    check_tar(call.wait());
} catch (const std::system_error& error) {
    fail("restore", archive, error.code().message());
} catch (const RunError& error) {
    fail("restore", archive, error.what());
}

}  // namespace agentbox
