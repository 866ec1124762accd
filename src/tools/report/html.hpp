#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace agentbox::report {

/// Markup. Text becomes this only by being escaped, so nothing from a log can be taken for a tag.
class Html {
public:
    Html() = default;
    Html(std::string_view text);                                     // NOLINT(*-explicit-*)
    Html(const std::string& text) : Html{std::string_view{text}} {}  // NOLINT(*-explicit-*)
    Html(const char* text) : Html{std::string_view{text}} {}         // NOLINT(*-explicit-*)

    using Attributes = std::initializer_list<std::pair<const char*, std::string>>;
    static Html element(const char* name, const Html& content, Attributes attributes = {});

    /// Text with its line breaks.
    static Html lines(std::string_view text);

    Html& operator+=(const Html& more) {
        markup_ += more.markup_;
        return *this;
    }
    friend Html operator+(Html first, const Html& second) { return first += second; }

    [[nodiscard]] const std::string& markup() const { return markup_; }

private:
    std::string markup_;
};

enum class Tone : std::uint8_t { good, middling, bad };
Html badge(Tone tone, const Html& text);

Html paragraph(const Html& content);
Html list(const std::vector<std::string>& items);
Html disclosure(const Html& summary, const Html& content);

using Row = std::vector<Html>;

/// With no rows, returns the text `if_empty` instead.
Html table(const Row& headings, const std::vector<Row>& rows, const char* if_empty = "");

}  // namespace agentbox::report
