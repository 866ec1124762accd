#include <agentbox/result.hpp>

#include <array>
#include <csignal>
#include <cstring>

#include <agentbox/error.hpp>
#include <nlohmann/json.hpp>

#include "base/sys/base64.hpp"
#include "base/sys/check.hpp"
#include "base/sys/text.hpp"

namespace agentbox {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr std::size_t stderr_in_error = 2000;

OrderedJson or_null(const std::optional<int>& number) {
    return number ? OrderedJson(*number) : OrderedJson{};
}

OrderedJson to_json_value(const Changes& changes) {
    OrderedJson files = OrderedJson::array();
    for (const auto& change : changes.files)
        files.push_back(
            {{"path", change.path}, {"kind", to_string(change.kind())}, {"conflict", change.conflict}});
    return {{"files", std::move(files)},
            {"omitted", OrderedJson::object_t(changes.omitted.begin(), changes.omitted.end())},
            {"diff", changes.diff()}};
}

OrderedJson to_json_value(const NetworkRequest& request) {
    return {{"protocol", request.protocol},
            {"host", request.host},
            {"port", request.port},
            {"method", request.method},
            {"path", request.path},
            {"allowed", request.allowed},
            {"status", request.status},
            {"reason", request.reason},
            {"secrets", request.secrets},
            {"bytes_sent", request.bytes_sent},
            {"bytes_received", request.bytes_received},
            {"seconds", request.seconds}};
}

void add_stream(OrderedJson& document, const std::string& name, const std::string& bytes) {
    document[name] = sys::to_valid_utf8(bytes);
    if (!sys::is_utf8(bytes)) document[name + "_base64"] = sys::to_base64(bytes);
}

}  // namespace

std::string_view to_string(Outcome outcome) {
    constexpr std::array names{"exited",        "signaled",    "timeout",   "cpu_limit", "out_of_memory",
                               "compile_error", "not_started", "cancelled", "stopped",   "blocked"};
    return names.at(static_cast<std::size_t>(outcome));
}

int Result::exit_status() const {
    switch (outcome) {
        case Outcome::exited:
            return exit_code.value_or(0);
        case Outcome::signaled:
            return 128 + signal.value_or(0);
        case Outcome::timeout:
        case Outcome::cpu_limit:
            return 124;
        case Outcome::out_of_memory:
        case Outcome::cancelled:
            return 128 + SIGKILL;
        case Outcome::not_started:
            return start_errno == ENOENT ? 127 : 126;
        case Outcome::stopped:
        case Outcome::blocked:
            return 126;
        default:
            return 1;
    }
}

std::string Result::summary() const {
    switch (outcome) {
        case Outcome::exited:
            return sys::format("exited with {}", exit_code.value_or(0));
        case Outcome::signaled: {
            const char* name = ::sigabbrev_np(signal.value_or(0));
            return sys::format("was killed by signal {}{}", signal.value_or(0),
                               name == nullptr ? "" : sys::format(" (SIG{})", name));
        }
        case Outcome::timeout:
            return "ran past its time limit (limits.timeout)";
        case Outcome::cpu_limit:
            return "used up its CPU time (limits.cpu_time)";
        case Outcome::out_of_memory:
            return "ran out of memory (limits.memory)";
        case Outcome::compile_error:
            return "did not compile";
        case Outcome::not_started:
            return sys::format("could not be started: {}", sys::error_text(start_errno.value_or(0)));
        case Outcome::stopped:
            return "was stopped at a violation (observe.stop_on)";
        case Outcome::blocked:
            return "was blocked before it ran";
        default:
            return "was cancelled";
    }
}

void Result::check() const {
    if (ok()) return;
    std::string message = "the program " + summary();
    const auto tail = std::string_view{err}.substr(err.size() - std::min(err.size(), stderr_in_error));
    for (const auto line : sys::split(tail, "\n")) message += "\n  " + printable(line);
    throw RunError{message};
}

std::string Result::to_json() const {
    OrderedJson document{{"outcome", to_string(outcome)},
                         {"ok", ok()},
                         {"passed", passed ? OrderedJson(*passed) : OrderedJson{}},
                         {"exit_code", or_null(exit_code)},
                         {"signal", or_null(signal)},
                         {"start_errno", or_null(start_errno)}};
    add_stream(document, "stdout", out);
    add_stream(document, "stderr", err);
    document["truncated"] = truncated;
    if (!out_tail.empty()) add_stream(document, "stdout_tail", out_tail);
    if (!err_tail.empty()) add_stream(document, "stderr_tail", err_tail);
    if (output_masked) document["output_masked"] = true;
    Files encoded;
    for (const auto& [name, bytes] : files) encoded.emplace(name, sys::to_base64(bytes));
    // An ordered object looks up each key that is added to it, so these are built whole.
    document["files"] = OrderedJson::object_t(encoded.begin(), encoded.end());
    document["files_deleted"] = files_deleted;
    document["files_omitted"] = OrderedJson::object_t(files_omitted.begin(), files_omitted.end());
    if (!files_masked.empty()) document["files_masked"] = files_masked;
    if (!file_modes.empty())
        document["file_modes"] = OrderedJson::object_t(file_modes.begin(), file_modes.end());
    if (!folders.empty()) document["folders"] = OrderedJson::object_t(folders.begin(), folders.end());
    document["usage"] = {{"wall_seconds", usage.wall_seconds},
                         {"cpu_seconds", usage.cpu_seconds},
                         {"peak_memory_bytes", usage.peak_memory_bytes}};
    document["enforced"] = {{"isolation", to_string(enforced.isolation)},
                            {"limits", enforced.limits},
                            {"namespaces", enforced.namespaces},
                            {"seccomp", enforced.seccomp},
                            {"landlock", enforced.landlock},
                            {"warm", enforced.warm},
                            {"unenforced", enforced.unenforced},
                            {"observed", enforced.observed},
                            {"proxied", enforced.proxied},
                            {"accelerator", enforced.accelerator},
                            {"image", enforced.image},
                            {"remote_isolation", enforced.remote_isolation}};
    OrderedJson& list = document["violations"] = OrderedJson::array();
    for (const auto& [kind, target, severity, count, hint] : violations) {
        list.push_back({{"kind", to_string(kind)},
                        {"target", target},
                        {"severity", to_string(severity)},
                        {"count", count},
                        {"hint", hint}});
    }
    OrderedJson& made = document["requests"] = OrderedJson::array();
    for (const auto& request : requests) made.push_back(to_json_value(request));
    document["requests_omitted"] = requests_omitted;
    document["call_id"] = call_id.empty() ? OrderedJson{} : OrderedJson(call_id);
    if (scan) document["scan"] = OrderedJson::parse(scan->to_json());
    if (changes) document["changes"] = to_json_value(*changes);
    if (value) document["value"] = *value;
    if (error)
        document["error"] = {
            {"name", error->name}, {"message", error->message}, {"traceback", error->traceback}};
    for (const auto& display : displays) {
        OrderedJson& forms = document["displays"].emplace_back(OrderedJson::object());
        for (const auto& [type, bytes] : display) forms[type] = sys::to_base64(bytes);
    }
    if (state_lost) document["state_lost"] = true;
    return document.dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
}

std::string printable(std::string_view bytes) {
    return sys::escape_controls(bytes);
}

}  // namespace agentbox
