#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace agentbox::report {

inline constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1c2024; --paper: #fff; --quiet: #5b636b; --line: #d9dde1; --wash: #f4f5f7;
        --good: #17663a; --middling: #855400; --bad: #b3261e; --bar: #3566b8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e7ea; --paper: #15181b; --quiet: #9aa3ab; --line: #363c42; --wash: #20252a;
          --good: #6fd39a; --middling: #e8b85c; --bad: #ff8f87; --bar: #7aa7f0 }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 76rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem }
a { color: var(--bar) }
nav { margin-top: 1.5rem }
nav a { margin-right: 1rem; display: inline-block }
.quiet, figcaption, .axis, th { color: var(--quiet) }
.tiles { display: flex; flex-wrap: wrap; gap: .75rem }
.tiles div { flex: 1 1 9rem; padding: .75rem 1rem; background: var(--wash); border-radius: 6px }
.tiles strong { display: block; font-size: 1.6rem }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; width: 100%; min-width: 50rem }
th, td { text-align: left; vertical-align: top; padding: .4rem .6rem; border-bottom: 1px solid var(--line);
         min-width: 6.5rem }
ul { margin: 0; padding-left: 1.1rem }
pre { white-space: pre-wrap; background: var(--wash); padding: .5rem; margin: .2rem 0 .6rem; font-size: 13px }
summary { cursor: pointer; white-space: nowrap }
#controls td:first-child { white-space: nowrap }
.badge { font-weight: 600 }
.good { color: var(--good) } .middling { color: var(--middling) } .bad { color: var(--bad) }
figure { margin: 0 }
figcaption::first-letter { text-transform: uppercase }
svg { display: block; width: 100%; height: 6rem; border-bottom: 1px solid var(--quiet); margin-bottom: .5rem }
svg.call { fill: var(--bar) } svg.incident { fill: var(--bad) }
.axis { display: flex; justify-content: space-between }
)";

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
