#include "host/remote/reply.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::remote {
namespace {

using audit::Json;

constexpr std::size_t longest_heading = 40;
constexpr std::size_t longest_line = 4096;
constexpr ByteSize largest_json = mebibytes(4);
constexpr ByteSize for_no_limit = gibibytes(16);
constexpr ByteSize for_names_and_notes = mebibytes(64);
constexpr std::uint64_t charge_for_a_frame = 128;

[[noreturn]] void refuse(std::string_view what) {
    throw HostError{sys::format("its reply has {}", what)};
}

Json object_in(std::string_view text) {
    auto object = text.size() <= largest_json.bytes ? audit::parse_object(text) : Json{};
    if (object.is_null()) refuse("something that is not a small JSON object");
    return object;
}

std::string line_at(const Json& object, std::string_view key) {
    return one_line(audit::text_at(object, key));
}

std::vector<std::string> lines_at(const Json& object, std::string_view key) {
    std::vector<std::string> lines;
    for (const auto& item : audit::list_at(object, key)) lines.push_back(one_line(audit::text_of(item)));
    return lines;
}

bool flag_at(const Json& object, std::string_view key) {
    return audit::field(object, key) == true;
}

template <class Number>
std::optional<Number> number_at(const Json& object, std::string_view key) {
    const Json& value = audit::field(object, key);
    if (value.is_null()) return std::nullopt;
    const bool is_number = std::is_integral_v<Number> ? value.is_number_unsigned() : value.is_number();
    if (!is_number || value < 0 ||
        value.get<double>() > static_cast<double>(std::numeric_limits<Number>::max()))
        refuse(sys::format("a {} that is out of range", key));
    return value.get<Number>();
}

template <class Enum>
Enum choice_of(const Json& value, Enum last) {
    const auto name = audit::text_of(value);
    for (int index = 0; index <= static_cast<int>(last); ++index) {
        if (to_string(static_cast<Enum>(index)) == name) return static_cast<Enum>(index);
    }
    refuse(sys::format("the unknown word \"{}\"", one_line(name)));
}

Enforced read_enforced(const Json& object) {
    return {.isolation = Isolation::remote,
            .limits = line_at(object, "limits"),
            .namespaces = lines_at(object, "namespaces"),
            .seccomp = flag_at(object, "seccomp"),
            .landlock = number_at<int>(object, "landlock").value_or(0),
            .warm = flag_at(object, "warm"),
            .unenforced = lines_at(object, "unenforced"),
            .observed = flag_at(object, "observed"),
            .proxied = flag_at(object, "proxied"),
            .accelerator = line_at(object, "accelerator"),
            .image = line_at(object, "image"),
            .remote_isolation = line_at(object, "isolation")};
}

ScanReport read_scan(const Json& object) {
    ScanReport report{.method = line_at(object, "method")};
    for (const auto& each : audit::list_at(object, "findings")) {
        report.findings.push_back({choice_of(audit::field(each, "category"), Finding::Category::unparsed),
                                   choice_of(audit::field(each, "action"), Finding::Action::block),
                                   number_at<std::uint64_t>(each, "line").value_or(1),
                                   line_at(each, "reason"), line_at(each, "hint")});
    }
    for (const auto& rule : audit::list_at(object, "rules"))
        report.rules.push_back(choice_of(rule, Finding::Category::unparsed));
    return report;
}

std::string file_name(const std::string& name) try {
    return policy::check_file_name(name);
} catch (const PolicyError&) {
    refuse("a file with a name that no workspace can give");
}

}  // namespace

std::string one_line(std::string_view text) {
    return sys::escape_controls(text.substr(0, longest_line));
}

std::optional<Frame> FrameReader::next(std::uint64_t most_bytes) {
    const auto rest = std::string_view{unread_}.substr(taken_);
    const auto start = rest.substr(0, longest_heading);
    if (const auto end = start.find('\n'); end != std::string_view::npos) {
        const auto kind = start.substr(0, std::min(start.find(' '), end));
        const auto size = sys::leading_number(start.substr(kind.size(), end - kind.size()));
        if (!size || *size > most_bytes) refuse("more than the policy's limits allow");
        if (rest.size() - end - 1 >= *size) {
            taken_ += end + 1 + *size;
            return Frame{std::string{kind}, std::string{rest.substr(end + 1, *size)}};
        }
    } else if (start.size() == longest_heading) {
        refuse("a frame with no heading");
    }
    unread_.erase(0, std::exchange(taken_, 0));
    return std::nullopt;
}

Violation read_violation(std::string_view json) {
    const auto object = object_in(json);
    return {choice_of(audit::field(object, "kind"), Violation::Kind::limit), line_at(object, "target"),
            choice_of(audit::field(object, "severity"), Severity::critical),
            number_at<std::uint64_t>(object, "count").value_or(1), line_at(object, "hint")};
}

NetworkRequest read_request(std::string_view json) {
    if (json.size() > 8 * longest_line) refuse("a request that is too long");
    const auto object = object_in(json);
    return {.protocol = line_at(object, "protocol"),
            .host = line_at(object, "host"),
            .method = line_at(object, "method"),
            .path = line_at(object, "path"),
            .port = number_at<std::uint16_t>(object, "port").value_or(0),
            .allowed = flag_at(object, "allowed"),
            .status = number_at<std::uint16_t>(object, "status").value_or(0),
            .reason = line_at(object, "reason"),
            .secrets = lines_at(object, "secrets"),
            .bytes_sent = number_at<std::uint64_t>(object, "bytes_sent").value_or(0),
            .bytes_received = number_at<std::uint64_t>(object, "bytes_received").value_or(0),
            .seconds = number_at<double>(object, "seconds").value_or(0)};
}

ResultBuilder::ResultBuilder(const Limits& limits)
    : room_{(2 * std::min(limits.output.value_or(for_no_limit), for_no_limit).bytes) +
            std::min(limits.disk.value_or(limits.memory.value_or(for_no_limit)), for_no_limit).bytes +
            for_names_and_notes.bytes} {}

bool ResultBuilder::add(Frame frame) {
    auto& [kind, content] = frame;
    if (content.size() + charge_for_a_frame > room_) refuse("more than the policy's limits allow");
    room_ -= content.size() + charge_for_a_frame;
    for (const auto& [name, bytes] : {std::pair{"out", &result.out},
                                      {"err", &result.err},
                                      {"out_tail", &result.out_tail},
                                      {"err_tail", &result.err_tail}}) {
        if (kind == name) bytes->append(content);
    }
    const auto take_name = [&text = content] {
        auto name = sys::to_valid_utf8(std::string_view{text}.substr(0, text.find('\0')));
        text.erase(0, std::min(text.find('\0'), text.size() - 1) + 1);
        return name;
    };
    if (kind == "file") {
        const auto name = file_name(take_name());
        result.files[name] = std::move(content);
    } else if (kind == "mode" || kind == "folder") {
        const auto name = file_name(take_name());
        (kind == "mode" ? result.file_modes : result.folders)[name] =
            sys::leading_number(content).value_or(0) & 0777U;
    } else if (kind == "masked") {
        result.files_masked.push_back(file_name(take_name()));
    } else if (kind == "deleted") {
        result.files_deleted.push_back(file_name(take_name()));
    } else if (kind == "omitted") {
        const auto name = take_name();
        result.files_omitted[name] = one_line(content);
    } else if (kind == "result") {
        add_verdict(content);
    }
    return kind == "result";
}

void ResultBuilder::add_verdict(std::string_view json) {
    const auto object = object_in(json);
    result.outcome = choice_of(audit::field(object, "outcome"), Outcome::blocked);
    result.exit_code = number_at<int>(object, "exit_code");
    result.signal = number_at<std::uint8_t>(object, "signal");
    result.start_errno = number_at<int>(object, "start_errno");
    if (result.exit_code.has_value() != (result.outcome == Outcome::exited))
        refuse("an exit code that does not go with its outcome");
    result.truncated = result.truncated || flag_at(object, "truncated");
    result.output_masked = flag_at(object, "output_masked");
    result.state_lost = flag_at(object, "state_lost");
    result.requests_omitted = number_at<std::uint32_t>(object, "requests_omitted").value_or(0);
    const Json& usage = audit::field(object, "usage");
    result.usage = {number_at<double>(usage, "wall_seconds").value_or(0),
                    number_at<double>(usage, "cpu_seconds").value_or(0),
                    number_at<std::uint64_t>(usage, "peak_memory_bytes").value_or(0)};
    result.enforced = read_enforced(audit::field(object, "enforced"));
    if (audit::field(object, "scan").is_object()) result.scan = read_scan(audit::field(object, "scan"));
}

}  // namespace agentbox::remote
