#include "model/schema/enum_names.hpp"

namespace agentbox {

std::string_view to_string(Preset preset) {
    return schema::name_of(preset);
}

std::string_view to_string(Isolation isolation) {
    return schema::name_of(isolation);
}

std::string_view to_string(Accelerator accelerator) {
    return schema::name_of(accelerator);
}

std::string_view to_string(Execute execute) {
    return schema::name_of(execute);
}

std::string_view to_string(Storage storage) {
    return schema::name_of(storage);
}

std::string_view to_string(Scan::Mode mode) {
    return schema::name_of(mode);
}

std::string_view to_string(Outcome outcome) {
    return schema::name_of(outcome);
}

std::string_view to_string(Severity severity) {
    return schema::name_of(severity);
}

std::string_view to_string(Violation::Kind kind) {
    return schema::name_of(kind);
}

std::string_view to_string(Finding::Category category) {
    return schema::name_of(category);
}

std::string_view to_string(Finding::Action action) {
    return schema::name_of(action);
}

}  // namespace agentbox
