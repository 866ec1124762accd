
#include "base/sys/format.hpp"
#include "features/leaks/scrubber.hpp"
#include "helpers/proxy/http/websocket.hpp"
#include "helpers/proxy/pump.hpp"
#include "helpers/proxy/transaction.hpp"

namespace agentbox::egress {
namespace {

constexpr unsigned switching_protocols = 101;

/// Decompresses a reply, so that secrets in it can be masked.
class Unpacker {
public:
    void add(std::string_view packed, const std::function<void(std::string_view)>& take) {
        while (!packed.empty()) {
            if (!inflater_) inflater_.emplace();
            const auto state = inflater_->inflate(packed, take);
            if (state == Inflater::State::failed)
                throw Failed{"its reply could not be unpacked, to scrub secrets from it"};
            if (state == Inflater::State::ended) inflater_.reset();
        }
    }

    void finish() const {
        if (inflater_) throw Failed{"its reply ends amid its gzip"};
    }

private:
    std::optional<Inflater> inflater_;
};

bool must_unpack(const Head& reply) {
    auto codings = reply.items("content-encoding");
    std::erase(codings, "identity");
    if (codings.empty()) return false;
    if (codings.size() > 1 || (codings[0] != "gzip" && codings[0] != "x-gzip" && codings[0] != "deflate"))
        throw Failed{"its reply has a Content-Encoding from which secrets cannot be scrubbed"};
    return true;
}

}  // namespace

bool Transaction::pass_reply(Visit& visit) try {
    MessageReader replies{[&](std::span<char> buffer) { return read_from_server(visit, buffer); }};
    Head reply = read_reply_head(replies);
    if (reply.status != switching_protocols) return pass_body(visit, std::move(reply), replies);
    if (!is_websocket_ || !reply.lists("upgrade", "websocket"))
        throw Malformed{"it switched to a protocol that was not asked for"};
    pass_websocket(visit, std::move(reply), replies.rest());
    return false;
} catch (const Malformed& fault) {
    throw Failed{sys::format("the server's reply was refused: {}", fault.what())};
} catch (const CutShort& fault) {
    throw Failed{fault.what()};
}

Head Transaction::read_reply_head(MessageReader& replies) {
    for (int interim = 0; interim < 16; ++interim) {
        auto reply = replies.read_reply(request_.method == "HEAD");
        // Just hang up: clients know to retry when a keep-alive connection turns out to be closed.
        if (!reply && is_reused_) throw Abandoned{"the server had closed the connection"};
        if (!reply) throw Failed{"the server hung up without a reply"};
        if (reply->status >= 200 || reply->status == switching_protocols) return std::move(*reply);
    }
    throw Malformed{"it has too many interim replies"};
}

bool Transaction::pass_body(Visit& visit, Head reply, MessageReader& replies) {
    const bool has_body = !replies.is_done();
    const bool unpacks = has_body && desk_.vault.has_one_for(connection_.to_) && must_unpack(reply);
    const auto length = unpacks ? std::nullopt : replies.length();
    const bool is_chunked = has_body && !length && !request_.is_old;
    const bool server_stays = reply.keeps_alive() && (!has_body || replies.length() || replies.is_chunked());
    if (has_body) desk_.check_download(length.value_or(0));
    reply.erase_hop_fields();
    if (unpacks) reply.erase("content-encoding");
    if (length) reply.set("Content-Length", std::to_string(*length));
    if (is_chunked) reply.set("Transfer-Encoding", "chunked");
    if (is_uploading() && reply.status >= 300) keeps_alive_ = false;
    if (!keeps_alive_) reply.set("Connection", "close");

    Scrubber scrubber{to_scrub_};
    std::string unsent{scrubber.pass(reply.to_bytes(), true)};
    visit.count_received(unsent.size());
    visit.record.status = reply.status;
    const auto flush = [&] {
        has_replied_ = true;
        program_.write(unsent);
        unsent.clear();
    };
    const auto add = [&](std::string_view piece, bool ends) {
        visit.count_received(piece.size());
        const auto clean = scrubber.pass(piece, ends);
        unsent += is_chunked ? to_chunk(clean) : clean;
    };
    Unpacker unpacker;
    while (!replies.is_done()) {
        if (replies.rest().empty() || !length) flush();  // Otherwise the head goes out with what has come.
        const auto piece = replies.read_body();
        if (!unpacks) add(piece, false);
        if (unpacks)
            unpacker.add(piece, [&](std::string_view part) {
                add(part, false);
                flush();
            });
        if (!replies.is_done()) flush();
    }
    unpacker.finish();
    add({}, true);
    // After a success, the server expects the rest of the upload.
    for (short awaited = 0; is_uploading() && reply.status < 300; awaited = 0) {
        if (!advance_upload(visit, awaited)) connection_.server_->wait(awaited);
    }
    if (is_chunked) unsent += last_chunk;
    if (!server_stays || !replies.rest().empty()) connection_.server_.reset();
    visit.send();  // Sent before the program can see the reply's end.
    flush();
    return keeps_alive_;
}

void Transaction::pass_websocket(Visit& visit, Head reply, std::string_view early) {
    reply.erase_hop_fields();
    reply.fields.insert(reply.fields.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
    std::array sieves{Sieve{desk_.guarded}, Sieve{desk_.guarded}};
    std::array scrubbers{Scrubber{to_scrub_}, Scrubber{to_scrub_}};
    const auto through = [](auto& filter) {
        return [&filter](std::string_view piece, bool ends) { return std::string{filter.pass(piece, ends)}; };
    };
    FrameFilter outgoing{true, held_whole, through(sieves[0]), through(sieves[1])};
    FrameFilter incoming{false, held_whole, through(scrubbers[0]), through(scrubbers[1])};
    const auto up = [&](std::string_view bytes) {
        try {
            auto frames = outgoing.pass(bytes);
            visit.count_sent(frames.size());
            return frames;
        } catch (const Malformed& fault) {
            throw Refused{{protocol::Rule::bad_request, fault.what()}};
        }
    };
    const auto down = [&](std::string_view bytes) {
        visit.count_received(bytes.size());
        return incoming.pass(bytes);
    };
    has_replied_ = true;
    visit.record.status = reply.status;
    program_.write(Scrubber{to_scrub_}.pass(reply.to_bytes(), true));
    Stream& server = *connection_.server_;
    pump({program_, server, up, up(requests_.rest())}, {server, program_, down, down(early)},
         connection_.halt_);
}

}  // namespace agentbox::egress
