#include "features/masking/redaction.hpp"

#include <agentbox/error.hpp>

#include "base/launcher/helper_process.hpp"

namespace agentbox::egress {
namespace {

sys::SharedLibrary load_redaction() {
    sys::loaded_zlib();  // Loaded along with the module, it could be bound to the host's own zlib.
    return sys::SharedLibrary{(launcher::helper_folder() / "redaction.so").c_str()};
}

}  // namespace

Redaction::Redaction(const DataLoss& rules) : library_{load_redaction()}, redacts_{rules.redact} {
    if (!library_) throw HostError{"cannot load redaction.so, which needs RE2 and zlib"};
    std::string error;
    factory_.reset(
        library_.find<MakeMaskerFactory>("agentbox_make_maskers")(rules.detect, rules.patterns, error));
    if (!factory_) throw PolicyError{error};
}

}  // namespace agentbox::egress
