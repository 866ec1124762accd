#include "model/result/markup_text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>
#include <vector>

#include "base/sys/text.hpp"

namespace agentbox::results {
namespace {

constexpr std::string_view markup_spaces = " \t\r\n\f";
constexpr std::string_view shortest_cell = "<td>";
constexpr auto unseen_elements = std::to_array<std::string_view>({"script", "style", "template", "metadata"});
constexpr auto block_elements = std::to_array<std::string_view>(
    {"blockquote", "br",      "caption", "dd",    "details", "div",   "dt", "figcaption", "h1",
     "h2",         "h3",      "h4",      "h5",    "h6",      "hr",    "li", "ol",         "p",
     "pre",        "section", "summary", "table", "text",    "title", "tr", "ul"});
constexpr auto named_entities = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"amp", "&"}, {"lt", "<"}, {"gt", ">"}, {"quot", "\""}, {"apos", "'"}, {"nbsp", " "}});

std::string utf8_of(std::uint32_t code) {
    if (code < 0x80) return {static_cast<char>(code)};
    const unsigned following = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
    std::string bytes{static_cast<char>((0xFF80U >> following) | (code >> (6 * following)))};
    for (unsigned left = following; left-- > 0;)
        bytes += static_cast<char>(0x80U | ((code >> (6 * left)) & 0x3FU));
    return bytes;
}

/// `name` is what lies between & and the semicolon. Returns empty for an unknown one.
std::string entity_text(std::string_view name) {
    for (const auto& [known, text] : named_entities) {
        if (name == known) return std::string{text};
    }
    if (!name.starts_with('#')) return {};
    const bool is_hex = name.starts_with("#x") || name.starts_with("#X");
    name.remove_prefix(is_hex ? 2 : 1);
    std::uint32_t code = 0;
    const auto read = std::from_chars(name.data(), name.data() + name.size(), code, is_hex ? 16 : 10);
    return read.ptr == name.data() + name.size() && code > 0 && code <= 0x10FFFF ? utf8_of(code) : "";
}

/// Counts a table's columns, so that the cells beside and below a merged one stay under their headings.
class TableColumns {
public:
    /// A gap is a place that a merged cell covers. A few bytes can ask for any number, so they are bounded.
    explicit TableColumns(std::size_t most_gaps) : gaps_left_{most_gaps} {}

    void start_table() { next_free_row_.clear(); }

    void start_row() {
        ++row_;
        next_column_ = last_column_ = 0;
    }

    /// Returns how many borders lie between this cell and the previous one, or the row's start.
    std::size_t start_cell(std::string_view tag) {
        while (next_column_ < next_free_row_.size() && next_free_row_[next_column_] > row_ && take_gap())
            ++next_column_;
        const auto borders = next_column_ - std::exchange(last_column_, next_column_);
        const auto rows = span_of(tag, "rowspan");
        cover_next_column(rows);
        for (auto columns = span_of(tag, "colspan"); columns > 1 && take_gap(); --columns)
            cover_next_column(rows);
        return borders;
    }

private:
    static std::size_t span_of(std::string_view tag, std::string_view name) {
        return sys::leading_number(attribute_of(tag, name)).value_or(1);
    }

    bool take_gap() {
        if (gaps_left_ == 0) return false;
        --gaps_left_;
        return true;
    }

    void cover_next_column(std::size_t rows) {
        if (next_column_ >= next_free_row_.size()) next_free_row_.resize(next_column_ + 1);
        next_free_row_[next_column_++] = row_ + rows;
    }

    std::vector<std::size_t> next_free_row_;  ///< For each column.
    std::size_t row_ = 0;
    std::size_t next_column_ = 0;
    std::size_t last_column_ = 0;
    std::size_t gaps_left_;
};

class MarkupReader {
public:
    explicit MarkupReader(std::string_view markup)
        : rest_{markup}, columns_{markup.size() / shortest_cell.size()} {}

    std::string read() {
        while (!rest_.empty()) {
            if (rest_.starts_with("<!--")) {
                skip_past("-->");
            } else if (is_at_tag()) {
                read_tag();
            } else {
                read_character();
            }
        }
        return std::move(text_);
    }

private:
    [[nodiscard]] bool is_at_tag() const {
        return rest_.size() > 1 && rest_[0] == '<' &&
               (std::isalpha(static_cast<unsigned char>(rest_[1])) != 0 || rest_[1] == '/' ||
                rest_[1] == '!' || rest_[1] == '?');
    }

    void skip_past(std::string_view end) {
        const auto at = rest_.find(end);
        rest_.remove_prefix(at == std::string_view::npos ? rest_.size() : at + end.size());
    }

    void read_character() {
        constexpr std::size_t longest_entity = 10;
        const auto end = rest_[0] == '&' ? rest_.substr(0, longest_entity).find(';') : std::string_view::npos;
        const auto entity = end == std::string_view::npos ? "" : entity_text(rest_.substr(1, end - 1));
        write(entity.empty() ? rest_.substr(0, 1) : std::string_view{entity});
        rest_.remove_prefix(entity.empty() ? 1 : end + 1);
    }

    /// A quoted value may hold a >.
    std::string_view take_tag() {
        const auto start = rest_;
        char previous = '\0';
        while (!rest_.empty() && previous != '>') {
            const auto byte = rest_.substr(0, 1);
            rest_.remove_prefix(1);
            if (previous == '=' && (byte == "\"" || byte == "'")) skip_past(byte);
            if (byte != " ") previous = byte[0];
        }
        return start.substr(0, start.size() - rest_.size());
    }

    void read_tag() {
        const auto tag = take_tag();
        const bool opens = !tag.starts_with("</");
        const auto from_name = tag.substr(opens ? 1 : 2);
        const auto name = sys::lowercase(from_name.substr(0, from_name.find_first_of(" \t\r\n/>")));
        if (name == "td" || name == "th") return read_cell_tag(tag, opens);
        if (name == "tr" || name == "table") is_in_cell_ = false;
        if (std::ranges::count(block_elements, name) > 0) end_block();
        if (name == "pre") keeps_spaces_ = opens;
        if (!opens) return;
        if (name == "table") columns_.start_table();
        if (name == "table" || name == "tr") columns_.start_row();
        if (std::ranges::count(unseen_elements, name) > 0 && !tag.ends_with("/>")) skip_element(name);
        if (name == "li") write("- ");
        if (name == "img") {
            const auto description = attribute_of(tag, "alt");
            write(description.empty() ? "[image]" : "[image: " + std::string{description} + "]");
        }
    }

    void read_cell_tag(std::string_view tag, bool opens) {
        is_in_cell_ = opens;
        if (!opens) return;
        for (auto borders = columns_.start_cell(tag); borders > 0; --borders) write(" | ");
    }

    /// A table's row must stay on one line.
    void end_block() {
        if (is_in_cell_) return write(" ");
        end_line();
    }

    void skip_element(const std::string& name) {
        skip_past("</");
        while (!rest_.empty() && sys::lowercase(rest_.substr(0, name.size())) != name) skip_past("</");
        skip_past(">");
    }

    void write(std::string_view text) {
        for (const char byte : text) {
            if (keeps_spaces_ || markup_spaces.find(byte) == std::string_view::npos) {
                text_ += byte;
            } else if (!text_.empty() && text_.back() != ' ' && text_.back() != '\n') {
                text_ += ' ';
            }
        }
    }

    void end_line() {
        while (text_.ends_with(' ')) text_.pop_back();
        if (!text_.empty() && text_.back() != '\n') text_ += '\n';
    }

    std::string_view rest_;
    std::string text_;
    bool keeps_spaces_ = false;
    bool is_in_cell_ = false;
    TableColumns columns_;
};

}  // namespace

std::string markup_text(std::string_view markup) {
    auto text = MarkupReader{markup}.read();
    text.resize(text.find_last_not_of(markup_spaces) + 1);
    return text;
}

std::string_view attribute_of(std::string_view tag, std::string_view name) {
    const auto key = std::string{name} + '=';
    for (auto at = tag.find(key, 1); at != std::string_view::npos; at = tag.find(key, at + 1)) {
        if (markup_spaces.find(tag[at - 1]) == std::string_view::npos) continue;
        const auto value = tag.substr(at + key.size());
        const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
        return is_quoted ? value.substr(1, value.find(value[0], 1) - 1)
                         : value.substr(0, value.find_first_of(" \t\r\n>"));
    }
    return {};
}

}  // namespace agentbox::results
