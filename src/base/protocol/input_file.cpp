#include "base/protocol/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::protocol {

InputFileMaker::InputFileMaker() {
    constexpr unsigned never_executable = 8;  // MFD_NOEXEC_SEAL, in Linux 6.3.
    constexpr unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    file_ = sys::Fd{::memfd_create("input", flags | never_executable)};
    if (!file_) file_ = sys::Fd{sys::check(::memfd_create("input", flags), "make a file of the input")};
    sys::check(::fchmod(file_.get(), 0444), "make the input read-only");
}

void InputFileMaker::add(std::string_view bytes) {
    sys::write_all(file_.get(), bytes);
}

/// Before Linux 6.7, F_SEAL_WRITE would refuse even a shared mapping that only reads.
sys::Fd InputFileMaker::finish() {
    sys::check(
        ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
        "seal the input");
    sys::check(::lseek(file_.get(), 0, SEEK_SET), "rewind the input");
    return std::move(file_);
}

}  // namespace agentbox::protocol
