#include "model/result/display_text.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/result/image_size.hpp"
#include "model/result/markup_text.hpp"
#include "model/result/shortening.hpp"
#include "model/result/terminal_text.hpp"

namespace agentbox::results {
namespace {

constexpr std::size_t longest_caption = 200;

std::string_view form_of(const Display& display, const char* type) {
    const auto form = display.find(type);
    return form == display.end() ? std::string_view{} : form->second;
}

bool is_one_line(std::string_view text) {
    return text.find('\n') == std::string_view::npos;
}

/// Whether the text only names an object, as Python's default repr does.
bool is_placeholder(std::string_view text) {
    return text.empty() || (text.starts_with('<') && text.ends_with('>') && is_one_line(text) &&
                            (text.ends_with(" object>") || text.find(" at 0x") != std::string_view::npos));
}

std::string bracketed(std::string_view what, std::string_view caption) {
    return sys::format("[{}{}{}]", what, caption.empty() ? "" : ": ",
                       shortened_line(caption, longest_caption));
}

std::string type_text(const std::string& type) {
    return shortened_line(sys::escape_controls(type), longest_caption);
}

std::string image_text(const std::string& type, std::string_view bytes, const std::string& text) {
    const auto size = image_size(bytes);
    const auto what = size.empty() ? type_text(type) : sys::format("{}, {}", type_text(type), size);
    if (!is_one_line(text)) return sys::format("{}\n{}", bracketed(what, ""), text);
    if (type != "image/svg+xml" || !is_placeholder(text)) return bracketed(what, text);
    // Few models can be shown an SVG, but its labels are text.
    return bracketed(what, sys::replace_all(terminal_text(markup_text(bytes)), "\n", ", "));
}

/// As a chart or map from altair, bokeh or folium does. A table that has a script is still readable.
bool needs_a_browser(const Display& display, std::string_view text) {
    const auto html = form_of(display, "text/html");
    const auto has = [&](std::string_view tag) { return html.find(tag) != std::string_view::npos; };
    const bool is_only_a_name = is_placeholder(text) || (is_one_line(text) && text.ends_with("(...)"));
    if (!is_only_a_name || has("<table")) return false;
    if (html.empty()) return display.contains("application/javascript");
    return has("<script") || has("<iframe");
}

/// The first form that a model can read, from the most compact.
std::string readable_form(const Display& display) {
    for (const char* type : {"text/markdown", "text/latex", "application/json"}) {
        if (auto text = terminal_text(form_of(display, type)); !text.empty()) return text;
    }
    return terminal_text(markup_text(form_of(display, "text/html")));
}

}  // namespace

std::string display_text(const Display& display) {
    auto text = terminal_text(form_of(display, "text/plain"));
    auto image = display.find("image/png");
    if (image == display.end())
        image =
            std::ranges::find_if(display, [](const auto& form) { return form.first.starts_with("image/"); });
    // The long repr of a plotly figure is all its data.
    if (display.contains(plotly_type)) {
        if (!is_one_line(text)) text.clear();
        if (image == display.end()) return bracketed("plotly figure", text);
    }
    if (image != display.end()) return image_text(image->first, image->second, text);
    if (needs_a_browser(display, text)) {
        const auto words = readable_form(display);
        return bracketed("interactive HTML: its script was not run, so there is no picture", "") +
               (words.empty() ? "" : "\n" + words);
    }
    if (!is_placeholder(text)) return text;
    if (auto content = readable_form(display); !content.empty()) return content;
    const auto other =
        std::ranges::find_if(display, [](const auto& form) { return form.first != "text/plain"; });
    return other == display.end() ? text : bracketed(type_text(other->first) + " with no text", text);
}

}  // namespace agentbox::results
