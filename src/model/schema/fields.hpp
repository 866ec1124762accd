#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

// A struct is described once, by a row for each of its members. Readers, writers and checks walk those rows.
// records.hpp describes Job and Result, and model/policy/keys.hpp describes Policy.
namespace agentbox::schema {

/// Specialized for each struct, as a tuple of rows. Every row has a `name` and a `member`.
template <class Record>
inline constexpr auto fields = nullptr;

template <class Record>
concept Described = !std::is_null_pointer_v<decltype(fields<Record>)>;

template <Described Record>
inline constexpr std::size_t field_count = std::tuple_size_v<decltype(fields<Record>)>;

template <Described Record, class Visitor>
void for_each_field(const Visitor& visit) {
    std::apply([&](const auto&... field) { (visit(field), ...); }, fields<Record>);
}

/// Converts to any member's type. Used only in the unevaluated check below.
struct AnyMember {
    template <class Value>
    operator Value() const&&;  // NOLINT(*-explicit-*)
};

template <class Record, std::size_t... index>
constexpr bool takes_initializers(std::index_sequence<index...> /*count*/) {
    return requires { Record{(static_cast<void>(index), AnyMember{})...}; };
}

/// False if an aggregate has gained a member that has no row.
template <Described Record>
inline constexpr bool has_a_row_for_each_member =
    takes_initializers<Record>(std::make_index_sequence<field_count<Record>>{}) &&
    !takes_initializers<Record>(std::make_index_sequence<field_count<Record> + 1>{});

/// Where a field of a Job or Result travels, besides JSON and Python.
enum class Place : std::uint8_t { audit_log, remote, c_api };

/// What a field's strings hold.
enum class Content : std::uint8_t {
    label,           ///< Short text. The audit log has it as it is.
    optional_label,  ///< Like `label`, but an empty one is null in JSON and None in Python.
    text,            ///< UTF-8 of any length. The audit log has a blob, and under `hashes` only its hash.
    bytes,           ///< Like `text`, but any bytes: base64 in JSON if needed, and `bytes` in Python.
};

/// A row for a member of Job, Result or one of their parts. By default the member goes everywhere.
template <class Record, class Value>
struct Field {  // NOLINT(*-member-init): a row that omits a member must not compile
    const char* name;
    Value Record::* member;
    const char* help = "";
    Content content = Content::label;
    const char* python_name = name;
    bool is_left_out_if_empty = false;  ///< Applies to JSON and the audit log.
    unsigned skipped_places = 0;

    [[nodiscard]] constexpr Field holding(Content held) const {
        Field field = *this;
        field.content = held;
        return field;
    }
    /// Renames the field in Python. A null name hides it from Python.
    [[nodiscard]] constexpr Field in_python_as(const char* other_name) const {
        Field field = *this;
        field.python_name = other_name;
        return field;
    }
    [[nodiscard]] constexpr Field only_if_set() const {
        Field field = *this;
        field.is_left_out_if_empty = true;
        return field;
    }
    /// Marks places that omit the field, or that handle it with their own code.
    template <class... Places>
    [[nodiscard]] constexpr Field skipped_in(Places... places) const {
        Field field = *this;
        field.skipped_places = ((1U << static_cast<unsigned>(places)) | ...);
        return field;
    }

    [[nodiscard]] constexpr bool goes_to(Place place) const {
        return (skipped_places & (1U << static_cast<unsigned>(place))) == 0;
    }
    [[nodiscard]] bool is_left_out_of(const Record& record) const {
        if constexpr (requires(Value value) { value.empty(); }) {
            return is_left_out_if_empty && (record.*member).empty();
        } else if constexpr (std::is_constructible_v<bool, Value>) {
            return is_left_out_if_empty && !static_cast<bool>(record.*member);
        } else {
            return false;
        }
    }
};

template <class Record, class Value>
constexpr Field<Record, Value> field(const char* name, Value Record::* member, const char* help = "") {
    return {name, member, help};
}

/// Visits only the fields that go to `place`, so the visitor need not compile for the others' types.
template <Place place, Described Record, std::size_t index = 0, class Visitor>
void for_each_field_in(const Visitor& visit) {
    if constexpr (index < field_count<Record>) {
        if constexpr (std::get<index>(fields<Record>).goes_to(place)) visit(std::get<index>(fields<Record>));
        for_each_field_in<place, Record, index + 1>(visit);
    }
}

}  // namespace agentbox::schema
