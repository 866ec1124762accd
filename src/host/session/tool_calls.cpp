#include "host/session/tool_calls.hpp"

#include <algorithm>

#include "base/protocol/named_frame.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t longest_tool_name = 100;
constexpr std::size_t longest_error = 2000;

std::string checked_arguments(std::string_view text) {
    const auto document = audit::parse_object(text);
    if (document.size() != 2 || !audit::field(document, "args").is_array() ||
        !audit::field(document, "kwargs").is_object())
        throw PolicyError{"its arguments are not JSON, or are nested too deeply"};
    return std::string{text};
}

}  // namespace

Tools checked_tools(const Tools& tools) {
    for (const auto& [name, tool] : tools) {
        const bool is_plain = sys::lowercase(name).find_first_not_of(
                                  "abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
        if (!tool || name.empty() || name.size() > longest_tool_name || !is_plain ||
            sys::leading_number(name))
            throw PolicyError{sys::format("tools: {} needs a function, and a name of letters, digits and _",
                                          sys::quoted(name))};
    }
    return tools;
}

std::string answer_tool_call(const Tools& tools, std::string_view call, const Recorder* recorder,
                             const AuditRecordBuilder* records) {
    const std::string name{call.substr(0, std::min(call.find('\0'), longest_tool_name + 1))};
    const auto arguments = call.substr(std::min(name.size() + 1, call.size()));
    const auto record = [&](const char* type, const char* key, std::string_view content) {
        if (records != nullptr && recorder->has_log())
            recorder->record(type, records->tool(name, key, content));
    };
    record("tool_call", "arguments", arguments);
    std::string answer;
    bool has_failed = false;
    try {
        const auto tool = tools.find(name);
        if (tool == tools.end()) throw PolicyError{"there is no such tool"};
        answer = tool->second(checked_arguments(arguments));
        if (answer.size() > bounds::tool_message.bytes)
            throw PolicyError{sys::format("its result is larger than {}", to_string(bounds::tool_message))};
    } catch (const std::runtime_error& error) {
        has_failed = true;
        answer = sys::to_valid_utf8(std::string_view{error.what()}.substr(0, longest_error));
    }
    record("tool_result", has_failed ? "failure" : "result", answer);
    return protocol::named_frame(has_failed ? "raise" : "return", answer);
}

}  // namespace agentbox::host
