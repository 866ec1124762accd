#include "model/result/shortening.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::results {
namespace {

/// A piece that is cut to less than this says too little.
constexpr std::size_t shortest_useful_piece = 300;

std::size_t characters_in(std::string_view text) {
    return std::ranges::count_if(text, starts_a_character);
}

std::string_view first_characters(std::string_view text, std::size_t count) {
    std::size_t end = 0;
    while (end < text.size() && (!starts_a_character(text[end]) || count-- > 0)) ++end;
    return text.substr(0, end);
}

std::string_view last_characters(std::string_view text, std::size_t count) {
    std::size_t start = text.size();
    while (start > 0 && count > 0) count -= starts_a_character(text[--start]) ? 1 : 0;
    return text.substr(start);
}

// These give up at most half of the text. A blank line is best: pandas puts one between groups of columns.

std::string_view to_last_line_end(std::string_view head) {
    for (const std::string_view end : {"\n\n", "\n"}) {
        const auto at = head.rfind(end);
        if (at != std::string_view::npos && at >= head.size() / 2) return head.substr(0, at);
    }
    return head;
}

std::string_view from_first_line_start(std::string_view tail) {
    for (const std::string_view end : {"\n\n", "\n"}) {
        if (const auto at = tail.find(end); at <= tail.size() / 2) return tail.substr(at + end.size());
    }
    return tail;
}

std::string shortened_text(std::string_view text, std::size_t most) {
    const auto length = characters_in(text);
    if (length <= most) return std::string{text};
    const auto gap = [](std::size_t count) {
        return sys::format("\n[... {} characters left out ...]\n", count);
    };
    if (2 * gap(length).size() > most) return shortened_line(text, most);
    const auto room = most - gap(length).size();
    const auto head = to_last_line_end(first_characters(text, room / 2));
    const auto tail = from_first_line_start(last_characters(text, room - characters_in(head)));
    return sys::format("{}{}{}", head, gap(length - characters_in(head) - characters_in(tail)), tail);
}

struct Claim {
    std::size_t length = 0;
    std::size_t weight = 1;
    std::function<std::string(std::size_t)> text_within{};
};

/// Serves the smallest claims first, so that what they leave goes to the others.
std::string joined_within(const std::vector<Claim>& claims, std::size_t most) {
    std::vector<std::size_t> order(claims.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::size_t one, std::size_t other) {
        return claims[one].length * claims[other].weight < claims[other].length * claims[one].weight;
    });
    std::size_t weights = 0;
    std::size_t wanted = 0;
    for (const auto& claim : claims) {
        weights += claim.weight;
        wanted += claim.length;
    }
    std::size_t room = std::min(wanted, most - std::min(most, claims.size() - 1));
    std::vector<std::string> texts(claims.size());
    for (const auto index : order) {
        const auto& claim = claims[index];
        texts[index] = claim.text_within(room * claim.weight / weights);
        room -= characters_in(texts[index]);
        weights -= claim.weight;
    }
    std::erase(texts, "");
    return sys::joined(texts, "\n");
}

std::string pieces_within(std::span<const std::string> pieces, std::size_t most) {
    const auto gap = [](std::size_t count) { return sys::format("[... {} more left out ...]", count); };
    const auto cost = [](const std::string& piece) {
        return characters_in(first_characters(piece, shortest_useful_piece)) + 1;
    };
    std::size_t needed = 0;
    for (const auto& piece : pieces) needed += cost(piece);

    std::size_t head = pieces.size();
    std::size_t tail = 0;
    if (needed > most + 1 && pieces.size() > 1) {
        head = 1;
        for (needed = gap(pieces.size()).size() + cost(pieces.front()); head + tail < pieces.size();) {
            const bool takes_from_end = tail < head;
            needed += cost(pieces[takes_from_end ? pieces.size() - 1 - tail : head]);
            if (needed > most) break;
            ++(takes_from_end ? tail : head);
        }
    }
    std::vector<Claim> claims;
    const auto claim = [&](std::string_view text) {
        claims.push_back(
            {characters_in(text), 1, [text](std::size_t room) { return shortened_text(text, room); }});
    };
    const auto note = gap(pieces.size() - head - tail);
    std::ranges::for_each(pieces.first(head), claim);
    if (head + tail < pieces.size()) claim(note);
    std::ranges::for_each(pieces.last(tail), claim);
    return joined_within(claims, most);
}

}  // namespace

std::string shortened_line(std::string_view line, std::size_t most) {
    if (first_characters(line, most).size() == line.size()) return std::string{line};
    const std::string gap(std::min<std::size_t>(most, 3), '.');
    const auto room = most - gap.size();
    return sys::format("{}{}{}", first_characters(line, room / 2), gap,
                       last_characters(line, room - (room / 2)));
}

std::string fitted(const std::vector<Section>& sections, std::size_t most) {
    std::vector<Claim> claims;
    for (const auto& section : sections) {
        if (section.pieces.empty()) continue;
        std::size_t length = section.pieces.size() - 1;
        for (const auto& piece : section.pieces) length += characters_in(piece);
        claims.push_back({length, section.weight, [&section, length](std::size_t room) {
                              const bool is_brief = room < length && !section.briefer_pieces.empty();
                              return pieces_within(is_brief ? section.briefer_pieces : section.pieces, room);
                          }});
    }
    return joined_within(claims, most);
}

}  // namespace agentbox::results
