#pragma once

#include <any>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <agentbox/agentbox.h>
#include <agentbox/sandbox.hpp>

/// What an operation gives: JSON, the bytes that JSON cannot hold, and the object that they describe.
struct agentbox_value {
    /// The JSON is parsed at the first look at a field, since most callers parse it themselves.
    class Parsed;
    static std::shared_ptr<Parsed> not_yet_parsed();

    std::string json = "null";
    /// By path. They point into `held`.
    std::map<std::string, const std::string*, std::less<>> bytes{};
    std::any held{};  ///< A shared_ptr, so that the bytes stay in place when the value moves.
    bool is_handle =
        false;  ///< It holds a sandbox or a session, which the caller gets as a handle of its own.
    std::shared_ptr<Parsed> parsed = not_yet_parsed();

    /// Null if it holds something else.
    template <class Held>
    [[nodiscard]] std::shared_ptr<Held> as() const {
        const auto* found = std::any_cast<std::shared_ptr<Held>>(&held);
        return found != nullptr ? *found : nullptr;
    }
};

namespace agentbox::c_api {

using Value = agentbox_value;

/// A value that has no fields.
template <class Held>
Value holding(Held object) {
    return {.held = std::make_shared<Held>(std::move(object))};
}

template <class Handle>
Value handle_value(Handle handle) {
    return {.held = std::make_shared<Handle>(std::move(handle)), .is_handle = true};
}

Value bytes_value(std::string bytes);

// In value_writer.cpp.
Value to_value(Result result);
Value to_value(Changes changes);
Value to_value(const Grade& grade);
Value to_value(const Violation& violation);
Value to_value(const SecretRequest& request);
Value to_value(const std::vector<FileInfo>& files);
Value to_value(const std::vector<std::string>& names);
Value to_value(const std::map<std::string, std::string>& reasons);
/// What a review is asked about.
Value to_value(const Job& job, const ScanReport& scan);

}  // namespace agentbox::c_api
