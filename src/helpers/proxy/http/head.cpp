#include "helpers/proxy/http/head.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::egress {
namespace {

bool is_named(const Head::Field& field, std::string_view name) {
    return field.name.size() == name.size() && sys::lowercase(field.name) == name;
}

}  // namespace

std::vector<std::string> Head::values(std::string_view name) const {
    std::vector<std::string> found;
    for (const auto& field : fields) {
        if (is_named(field, name)) found.push_back(field.value);
    }
    return found;
}

std::vector<std::string> Head::items(std::string_view name) const {
    std::vector<std::string> found;
    for (const auto& value : values(name)) {
        for (const auto item : sys::split(value, ", \t")) found.push_back(sys::lowercase(item));
    }
    return found;
}

bool Head::lists(std::string_view name, std::string_view item) const {
    return std::ranges::count(items(name), item) > 0;
}

void Head::erase(std::string_view names) {
    for (const auto name : sys::split(names, " "))
        std::erase_if(fields, [&](const Field& field) { return is_named(field, name); });
}

void Head::set(std::string name, std::string value) {
    erase(sys::lowercase(name));
    fields.push_back({std::move(name), std::move(value)});
}

void Head::erase_hop_fields() {
    erase(
        "connection keep-alive proxy-connection proxy-authorization te trailer upgrade expect http2-settings "
        "content-length transfer-encoding sec-websocket-extensions alt-svc");
}

bool Head::keeps_alive() const {
    return !is_old && !lists("connection", "close");
}

std::string Head::to_bytes() const {
    auto bytes = method.empty() ? sys::format("HTTP/1.1 {:03} {}\r\n", status, reason)
                                : sys::format("{} {} HTTP/1.1\r\n", method, target);
    for (const auto& [name, value] : fields) bytes.append(name).append(": ").append(value).append("\r\n");
    return bytes + "\r\n";
}

std::string to_chunk(std::string_view piece) {
    return piece.empty() ? "" : sys::format("{:x}\r\n{}\r\n", piece.size(), piece);
}

}  // namespace agentbox::egress
