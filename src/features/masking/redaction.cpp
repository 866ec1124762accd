#include "features/masking/redaction.hpp"

#include <agentbox/error.hpp>

#include "base/launcher/helper_process.hpp"

namespace agentbox::egress {

Redaction::Redaction(const DataLoss& rules)
    : library_{(launcher::helper_folder() / "redaction.so").c_str()}, redacts_{rules.redact} {
    if (!library_) throw HostError{"cannot load redaction.so, which needs RE2 and zlib"};
    std::string error;
    factory_.reset(
        library_.find<MakeMaskerFactory>("agentbox_make_maskers")(rules.detect, rules.patterns, error));
    if (!factory_) throw PolicyError{error};
}

}  // namespace agentbox::egress
