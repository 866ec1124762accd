#include "tools/report/html.hpp"

#include <array>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::report {

Html::Html(std::string_view text) : markup_{sys::escape_markup(text)} {}

Html Html::element(const char* name, const Html& content, Attributes attributes) {
    Html whole;
    whole.markup_ = sys::format("<{}", name);
    for (const auto& [key, value] : attributes)
        whole.markup_ += sys::format(R"( {}="{}")", key, sys::escape_markup(value));
    whole.markup_ += sys::format(">{}</{}>", content.markup_, name);
    return whole;
}

Html Html::lines(std::string_view text) {
    Html content;
    while (!text.empty()) {
        const auto line = text.substr(0, text.find('\n'));
        // Browsers drop a newline that directly follows <pre>.
        content.markup_ += "\n" + sys::escape_markup(sys::replace_all(line, "\t", "    "));
        text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
    return element("pre", content);
}

Html badge(Tone tone, const Html& text) {
    constexpr std::array classes{"badge good", "badge middling", "badge bad"};
    return Html::element("span", text, {{"class", classes.at(static_cast<std::size_t>(tone))}});
}

Html paragraph(const Html& content) {
    return Html::element("p", content);
}

Html list(const std::vector<std::string>& items) {
    Html content;
    for (const auto& item : items) content += Html::element("li", item);
    return items.empty() ? content : Html::element("ul", content);
}

Html disclosure(const Html& summary, const Html& content) {
    return Html::element("details", Html::element("summary", summary) + content);
}

Html table(const Row& headings, const std::vector<Row>& rows, const char* if_empty) {
    if (rows.empty()) return Html::element("p", if_empty, {{"class", "quiet"}});
    const auto line = [](const char* cell, const Row& row) {
        Html content;
        for (const auto& each : row) content += Html::element(cell, each);
        return Html::element("tr", content);
    };
    Html body;
    for (const auto& row : rows) body += line("td", row);
    const auto whole = Html::element("thead", line("th", headings)) + Html::element("tbody", body);
    return Html::element("div", Html::element("table", whole), {{"class", "scrolls"}});
}

}  // namespace agentbox::report
