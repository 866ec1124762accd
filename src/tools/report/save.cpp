#include <agentbox/audit.hpp>
#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/replacement_file.hpp"

namespace agentbox::audit {

void save_report(std::string_view page, const std::filesystem::path& file) try {
    // A mistyped name must not overwrite a log.
    if (std::error_code missing; std::filesystem::is_regular_file(file, missing)) {
        const auto start = page.substr(0, page.find('>'));
        const auto old = sys::read_all(sys::open_path(file, O_RDONLY).get(), start.size());
        if (!old.empty() && !old.starts_with(start))
            throw PolicyError{
                sys::format("{} exists and is not a report; name another file", sys::quoted(file.native()))};
    }
    // A report holds code and output, so it is as private as the log.
    sys::ReplacementFile replacement{file, 0600};
    sys::write_all(replacement.fd(), page);
    replacement.commit();
} catch (const std::system_error& error) {
    throw HostError{
        sys::format("cannot save the report as {}: {}", sys::quoted(file.native()), error.code().message())};
}

}  // namespace agentbox::audit
