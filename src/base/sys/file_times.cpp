#include "base/sys/file_times.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <thread>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::sys {
namespace {

std::int64_t read_clock(clockid_t clock) {
    timespec time{};
    check(::clock_gettime(clock, &time), "read the clock");
    return nanoseconds_of(time);
}

/// From Linux 6.13, changing a file whose times have just been read gives it a precise time, and no file gets
/// an earlier one afterwards. Returns the time that a new file then gets.
std::int64_t try_advancing_file_clock() {
    const Fd changed{::memfd_create("clock", MFD_CLOEXEC)};
    struct stat status{};
    // The first change may only catch up with the coarse clock.
    for (int changes = 0; changes < 2 && ::fstat(changed.get(), &status) == 0; ++changes)
        ::futimens(changed.get(), nullptr);
    const Fd later{::memfd_create("clock", MFD_CLOEXEC)};
    return ::fstat(later.get(), &status) == 0 ? nanoseconds_of(status.st_ctim) : 0;
}

/// Files get their times from the coarse clock. The wait is bounded, since the clock may be set back.
void wait_for_file_clock_to_pass(std::int64_t moment) {
    if (try_advancing_file_clock() > moment) return;
    for (int tries = 0; tries < 1000 && read_clock(CLOCK_REALTIME_COARSE) <= moment; ++tries)
        std::this_thread::sleep_for(std::chrono::microseconds{250});
}

/// Recognizes ELF, an archive of objects, a Java class and WebAssembly by their first bytes.
bool is_compiled(int folder, const std::string& name) {
    const Fd file = try_open_beneath(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    std::array<char, 4> start{};
    if (!file || ::pread(file.get(), start.data(), start.size(), 0) != std::ssize(start)) return false;
    const std::string_view magic{start.data(), start.size()};
    return magic == "\177ELF" || magic == "!<ar" || magic == "\xCA\xFE\xBA\xBE" ||
           magic == std::string_view{"\0asm", 4};
}

}  // namespace

std::int64_t file_time_barrier() {
    const auto moment = read_clock(CLOCK_REALTIME);
    wait_for_file_clock_to_pass(moment);
    return moment;
}

void renew_times_in_order(int top, const std::map<std::string, std::int64_t>& times) {
    if (times.empty()) return;
    constexpr std::int64_t gap = 1000;  // Some tools read no finer than microseconds.
    std::map<std::int64_t, std::int64_t> renewed;
    for (const auto& [path, time] : times) renewed.emplace(time, 0);
    auto last = read_clock(CLOCK_REALTIME);
    for (auto& [old, time] : renewed) time = last += gap;
    for (const auto& [path, old] : times) {
        const Fd parent = try_open_beneath(top, parent_of(path), O_PATH | O_DIRECTORY, false);
        if (!parent) continue;
        const auto time = is_compiled(parent.get(), name_of(path))
                              ? std::clamp<std::int64_t>(old, 0, renewed.at(old))
                              : renewed.at(old);
        const std::array both{timespec{0, UTIME_OMIT},
                              timespec{time / std::nano::den, time % std::nano::den}};
        // Where this is refused, the file keeps its time.
        ::utimensat(parent.get(), name_of(path).c_str(), both.data(), AT_SYMLINK_NOFOLLOW);
    }
    wait_for_file_clock_to_pass(last);
}

}  // namespace agentbox::sys
