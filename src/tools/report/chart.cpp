#include "tools/report/chart.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/writer.hpp"
#include "tools/report/controls.hpp"

namespace agentbox::report {
namespace {

using std::chrono::minutes;

constexpr std::int64_t most_bars = 60;
constexpr std::int64_t fewest_bars = 12;

struct Axis {
    Minute start;
    minutes step;
    std::vector<Counts> bars;

    [[nodiscard]] std::string label(std::size_t bar) const {
        const auto time = audit::timestamp(start + (step * static_cast<std::int64_t>(bar)));
        return sys::replace_all(time.substr(0, time.rfind(':')), "T", " ");
    }

    [[nodiscard]] std::string step_in_words() const {
        if (step < std::chrono::hours{1}) return counted(step.count(), "minute");
        return step < std::chrono::days{1} ? counted(step / std::chrono::hours{1}, "hour")
                                           : counted(step / std::chrono::days{1}, "day");
    }
};

Axis axis_for(const std::map<Minute, Counts>& by_minute) {
    const Minute first = by_minute.begin()->first;
    const auto span = by_minute.rbegin()->first - first;
    minutes step{1};
    for (const int round : {5, 15, 60, 360, 1440}) {
        if (span / step >= most_bars) step = minutes{round};
    }
    while (span / step >= most_bars) step *= 2;
    Axis axis{first - (first.time_since_epoch() % step + step) % step, step, {}};
    const auto needed = ((first + span - axis.start) / step) + 1;
    axis.bars.resize(std::max(needed, fewest_bars));
    axis.start -= step * (std::ssize(axis.bars) - needed);
    for (const auto& [minute, counts] : by_minute) {
        Counts& bar = axis.bars.at((minute - axis.start) / step);
        bar.calls += counts.calls;
        bar.incidents += counts.incidents;
    }
    return axis;
}

Html bars(const Axis& axis, const char* noun, std::uint64_t Counts::* what) {
    const auto most = std::ranges::max(axis.bars, {}, what).*what;
    Html shapes;
    for (std::size_t at = 0; at < axis.bars.size(); ++at) {
        const auto count = axis.bars[at].*what;
        if (count == 0) continue;
        const auto height = std::max<std::uint64_t>(count * 100 / most, 2);
        shapes += Html::element(
            "rect", Html::element("title", sys::format("{}: {}", axis.label(at), counted(count, noun))),
            {{"x", sys::format("{}.1", at)},
             {"y", std::to_string(100 - height)},
             {"width", "0.8"},
             {"height", std::to_string(height)}});
    }
    const auto caption = sys::format("{}s: at most {} in {}", noun, most, axis.step_in_words());
    return Html::element("figcaption", caption) +
           Html::element("svg", shapes,
                         {{"class", noun},
                          {"role", "img"},
                          {"aria-label", caption},
                          {"viewBox", sys::format("0 0 {} 100", axis.bars.size())},
                          {"preserveAspectRatio", "none"}});
}

}  // namespace

Html chart(const std::map<Minute, Counts>& by_minute) {
    if (by_minute.empty()) return table({}, {}, "The log has no calls.");
    const Axis axis = axis_for(by_minute);
    const auto ends =
        Html::element("span", axis.label(0)) + Html::element("span", axis.label(axis.bars.size()) + " UTC");
    return Html::element("figure", bars(axis, "call", &Counts::calls) +
                                       bars(axis, "incident", &Counts::incidents) +
                                       Html::element("div", ends, {{"class", "axis"}}));
}

}  // namespace agentbox::report
