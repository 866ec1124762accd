#include "helpers/proxy/http/loose_reply.hpp"

#include <set>
#include <span>
#include <vector>

#include "base/sys/text.hpp"

namespace agentbox::egress {
namespace {

std::vector<std::string> unfolded_lines(std::string_view head) {
    std::vector<std::string> lines;
    for (const auto line : sys::split(head, "\r\n")) {
        const bool continues_field = lines.size() > 1 && (line.starts_with(' ') || line.starts_with('\t'));
        if (continues_field)
            lines.back().append(" ").append(sys::trim(line));
        else
            lines.emplace_back(line);
    }
    return lines;
}

std::string without_spaces_at_colon(std::string_view field) {
    const auto colon = field.find(':');
    if (colon == std::string_view::npos) return std::string{field};
    return std::string{sys::trim(field.substr(0, colon))}.append(":").append(
        sys::trim(field.substr(colon + 1)));
}

}  // namespace

std::string strict_reply_head(std::string_view head) {
    const auto lines = unfolded_lines(head);
    if (lines.empty()) return std::string{head};
    const bool has_no_reason = lines.front().size() == std::string_view{"HTTP/1.1 200"}.size();
    std::string text = lines.front() + (has_no_reason ? " \r\n" : "\r\n");
    std::set<std::string> framing;
    for (const auto& line : std::span{lines}.subspan(1)) {
        const auto field = without_spaces_at_colon(line);
        const auto lower = sys::lowercase(field);
        const bool frames_body =
            lower.starts_with("content-length:") || lower.starts_with("transfer-encoding:");
        if (!frames_body || framing.insert(lower).second) text.append(field).append("\r\n");
    }
    return text + "\r\n";
}

}  // namespace agentbox::egress
