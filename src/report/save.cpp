#include <agentbox/audit.hpp>
#include <agentbox/error.hpp>

#include "policy/wording.hpp"
#include "sys/file.hpp"
#include "sys/format.hpp"
#include "sys/replacement_file.hpp"

namespace agentbox::audit {

void save_report(std::string_view page, const std::filesystem::path& file) try {
    // A slip in its name must not cost a log.
    if (std::error_code missing; std::filesystem::is_regular_file(file, missing)) {
        const auto start = page.substr(0, page.find('>'));
        const auto old = sys::read_all(sys::open_path(file, O_RDONLY).get(), start.size());
        if (!old.empty() && !old.starts_with(start))
            throw PolicyError{sys::format("{} exists and is not a report; name another file",
                                          policy::quoted(file.native()))};
    }
    sys::ReplacementFile replacement{file,
                                     0600};  // It holds code and output, so it is as private as the log.
    sys::write_all(replacement.fd(), page);
    replacement.commit();
} catch (const std::system_error& error) {
    throw HostError{sys::format("cannot save the report as {}: {}", policy::quoted(file.native()),
                                error.code().message())};
}

}  // namespace agentbox::audit
