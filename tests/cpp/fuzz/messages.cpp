// What the host receives from a cell, a cell's proxy and a remote server.

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/named_frame.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "fuzz/target.hpp"
#include "host/remote/reply.hpp"

namespace agentbox::fuzz {
namespace {

using namespace agentbox::protocol;

template <class Message>
std::string encoded(const Message& message) {
    std::string bytes;
    Writer{bytes}.put(message);
    return bytes;
}

template <class Message>
void try_decoding(std::string_view bytes) {
    std::string again;
    try {
        again = encoded(decode<Message>(bytes));
    } catch (const ProtocolError&) {
        return;
    }
    promise(again.size() == bytes.size() && encoded(decode<Message>(again)) == again, "a message changes");
}

void try_reply(std::string_view bytes) {
    remote::ResultBuilder builder{Limits{}};
    try {
        while (auto frame = builder.take_frame(bytes)) {
            if (frame->kind == "violation") remote::read_violation(frame->content);
            if (frame->kind == "request") remote::read_request(frame->content);
            if (builder.add(std::move(*frame))) break;
        }
    } catch (const HostError&) {
        return;
    }
    for (const auto& [name, content] : builder.result.files) {
        promise(!name.starts_with('/') && ("/" + name + "/").find("/../") == std::string::npos,
                "a file's name leaves the workspace");
    }
}

void try_message(std::string_view input) {
    if (input.empty()) return;
    const auto source = static_cast<unsigned char>(input.front()) % 3;
    input.remove_prefix(1);
    if (source == 0) return try_decoding<FromCell>(input);
    return source == 1 ? try_decoding<FromCellProxy>(input) : try_reply(input);
}

}  // namespace

Target messages() {
    using namespace std::string_literals;
    std::vector<std::string> seeds;
    for (const auto& each :
         std::vector<FromCell>{Output{false, "out"}, Exit{}, GotFile{"d/a", 2}, Omitted{"l", {}}})
        seeds.push_back("0" + encoded(each));
    for (const auto& each : std::vector<FromCellProxy>{Attempt{Rule::lookup, "a"}, WireRequest{}, Alias{}})
        seeds.push_back("1" + encoded(each));
    seeds.push_back("2" + named_frame("file", "d/a\0b"s) + named_frame("omitted", "c\0d"s) +
                    named_frame("violation", R"({"kind":"write","severity":"high","count":2})") +
                    named_frame("request", R"({"host":"a","port":1,"seconds":0.5,"secrets":["A"]})") +
                    named_frame("result", R"({"outcome":"exited","exit_code":0,"usage":{"wall_seconds":1e3},)"
                                          R"("enforced":{"landlock":6},"scan":{"rules":["unparsed"]}})"));
    return {"messages", try_message, seeds};
}

}  // namespace agentbox::fuzz
