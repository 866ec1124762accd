#include "host/remote/reply.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/protocol/wire.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"
#include "model/policy/checks.hpp"
#include "model/schema/records.hpp"

namespace agentbox::remote {
namespace {

using audit::Json;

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

/// Reads the parts of a Result by their rows in the schema. A null or missing value leaves the default.
struct ReplyReader {
    static void read(const Json& value, std::string_view /*name*/, std::string& text) {
        text = one_line(audit::text_of(value));
    }

    static void read(const Json& value, std::string_view /*name*/, bool& flag) { flag = value == true; }

    template <class Value>
    static void read(const Json& value, std::string_view name, std::optional<Value>& maybe) {
        if (schema::Described<Value> ? value.is_object() : !value.is_null())
            read(value, name, maybe.emplace());
    }

    template <class Item>
    static void read(const Json& value, std::string_view name, std::vector<Item>& list) {
        if (!value.is_array()) return;
        for (const auto& item : value) read(item, name, list.emplace_back());
    }

    template <schema::Enumeration Enum>
    static void read(const Json& value, std::string_view /*name*/, Enum& choice) {
        const auto named = schema::value_named<Enum>(audit::text_of(value));
        if (!named) refuse(sys::format("the unknown word \"{}\"", one_line(audit::text_of(value))));
        choice = *named;
    }

    template <class Number>
        requires std::is_arithmetic_v<Number>
    static void read(const Json& value, std::string_view name, Number& number) {
        if (value.is_null()) return;
        const bool is_number = std::is_integral_v<Number> ? value.is_number_unsigned() : value.is_number();
        if (!is_number || value < 0 ||
            value.get<double>() > static_cast<double>(std::numeric_limits<Number>::max()))
            refuse(sys::format("a {} that is out of range", name));
        number = value.get<Number>();
    }

    template <schema::Described Record>
    static void read(const Json& object, std::string_view /*name*/, Record& record) {
        schema::for_each_field_in<schema::Place::remote, Record>([&](const auto& field) {
            read(audit::field(object, field.name), field.name, record.*field.member);
        });
    }
};

template <class Record>
Record read_record(std::string_view json) {
    Record record;
    ReplyReader::read(object_in(json), "", record);
    return record;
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

Violation read_violation(std::string_view json) {
    return read_record<Violation>(json);
}

NetworkRequest read_request(std::string_view json) {
    if (json.size() > 8 * longest_line) refuse("a request that is too long");
    return read_record<NetworkRequest>(json);
}

ResultBuilder::ResultBuilder(const Limits& limits)
    : room_{(2 * std::min(limits.output.value_or(for_no_limit), for_no_limit).bytes) +
            std::min(limits.disk.value_or(limits.memory.value_or(for_no_limit)), for_no_limit).bytes +
            for_names_and_notes.bytes},
      frames_{[this](std::string_view /*kind*/, std::uint64_t size) {
          if (size > room_) refuse("more than the policy's limits allow");
          return size;
      }} {}

std::optional<protocol::NamedFrame> ResultBuilder::take_frame(std::string_view& bytes) try {
    return frames_.take(bytes);
} catch (const protocol::ProtocolError& error) {
    refuse(error.what());
}

bool ResultBuilder::add(protocol::NamedFrame frame) {
    auto& [kind, content, is_cut] = frame;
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
    const bool was_report_cut = result.truncated;
    result.display_offsets.clear();
    ReplyReader::read(object, "", result);
    result.truncated = result.truncated || was_report_cut;
    result.enforced.isolation = Isolation::remote;
    ReplyReader::read(audit::field(audit::field(object, "enforced"), "isolation"), "",
                      result.enforced.remote_isolation);
    if (result.signal > std::numeric_limits<std::uint8_t>::max()) refuse("a signal that is out of range");
    // The client adds its own count to this one.
    if (result.requests_omitted > std::numeric_limits<std::uint32_t>::max())
        refuse("a requests_omitted that is out of range");
    if (result.exit_code.has_value() != (result.outcome == Outcome::exited))
        refuse("an exit code that does not go with its outcome");
}

}  // namespace agentbox::remote
