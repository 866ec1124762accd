#include "helpers/proxy/transaction.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/leaks/secret_masker.hpp"
#include "helpers/proxy/http/websocket.hpp"
#include "helpers/proxy/stream.hpp"
#include "helpers/proxy/upstream.hpp"

namespace agentbox::egress {
namespace {

using protocol::Rule;

constexpr std::string_view overriding_fields =
    "x-http-method-override x-http-method x-method-override x-original-url x-rewrite-url";

void require(bool holds, const char* fault) {
    if (!holds) throw Malformed{fault};
}

bool overrides(const Head::Field& field) {
    return std::ranges::count(sys::split(overriding_fields, " "),
                              sys::replace_all(sys::lowercase(field.name), "_", "-")) > 0;
}

bool is_open_and_silent(Stream& server) try {
    std::array<char, 1> byte{};
    short ignored = 0;
    return !server.try_read(byte, ignored);
} catch (const Failed&) {
    return false;
}

}  // namespace

Transaction::Transaction(Connection& connection, MessageReader& requests)
    : connection_{connection},
      state_{connection.state_},
      program_{connection.program_},
      requests_{requests},
      protocol_{program_.is_secure() ? Protocol::https : Protocol::http} {}

bool Transaction::run() {
    RequestRecord record{state_, connection_.to_, ""};
    try {
        try {
            state_.wait_for_rate_limit(connection_.cancellation_);
            if (!read_head(record)) return false;
            judge(record);
            connection_.acquire_permit();
            begin_request(record);
        } catch (const Malformed& fault) {
            throw Refused{{Rule::bad_request, fault.what()}};
        }
        return pass_reply(record);
    } catch (const Refused& refused) {
        record.end_with(refused);
        const unsigned status = refused.rule == Rule::bad_request ? 400 : 403;
        answer_fault(record, record.fields.allowed ? 502 : status);
    } catch (const Failed& failed) {
        record.end_with(failed);
        answer_fault(record, 502);
    } catch (const std::exception& fault) {
        record.end_with(fault);
        throw;
    }
    return false;
}

void Transaction::explain(RequestRecord& record) {
    if (!read_head(record)) return;
    if (const auto refusal = state_.rules()->judge_connection(connection_.to_, protocol_))
        record.fields.reason = refusal->reason;
    answer_fault(record, 403);
}

bool Transaction::read_head(RequestRecord& record) {
    const char* const protocol = protocol_ == Protocol::https ? "https" : "http";
    if (record.fields.protocol.empty()) record.fields.protocol = protocol;
    auto head = requests_.read_request();
    if (!head) return false;
    request_ = std::move(*head);
    keeps_alive_ = request_.keeps_alive();
    is_websocket_ = request_.lists("upgrade", "websocket");
    record.fields.protocol = protocol;
    record.fields.method = request_.method;
    record.fields.path = request_.target;
    return true;
}

void Transaction::judge(RequestRecord& record) {
    const Destination& to = connection_.to_;
    require(request_.target.starts_with('/') && request_.target.find('#') == std::string::npos &&
                request_.method != "CONNECT",
            "its target is not a path; use no proxy settings");
    require(!is_websocket_ || (request_.method == "GET" && requests_.is_done()),
            "a WebSocket opens with a bare GET");
    if (const auto name = program_.is_secure() ? server_name_of(program_.tls()) : ""; !name.empty())
        connection_.check_name(parse_authority(name, to.port), "TLS name");
    const auto hosts = request_.values("host");
    connection_.check_name(hosts.size() == 1 ? parse_authority(hosts.front(), to.port) : std::nullopt,
                           "Host");
    record.fields.host = to.host;

    // A server that ignores the body of a GET or HEAD would read it as the next request.
    const bool has_stray_body =
        !requests_.is_done() && (request_.method == "GET" || request_.method == "HEAD");
    const RequestInfo request_info{protocol_, is_websocket_ ? "WEBSOCKET" : request_.method, request_.target,
                                   has_stray_body || std::ranges::any_of(request_.fields, overrides)};
    // Set before the check, so that a concurrent tightening cannot miss this request.
    connection_.set_request_info(request_info);
    const auto rules = state_.rules();
    // A tightening has closed this destination since the program connected, and perhaps since it asked.
    if (rules->judge_connection(to, protocol_)) connection_.cut();
    connection_.cancellation_.check();
    if (const auto refusal = rules->judge_request(to, request_info))
        throw Refused{*refusal, refusal->rule == Rule::request_not_allowed
                                    ? sys::format("{} {} at ", request_info.method, request_.target)
                                    : ""};

    state_.injector.put_placeholders(request_, to, protocol_for_secrets());
    record.fields.path = "(withheld)";
    LeakFilter{state_.guarded}.pass(request_.to_bytes(), true);
    record.fields.path = request_.target;
}

Protocol Transaction::protocol_for_secrets() const {
    return state_.rules()->is_inspected(connection_.to_) ? protocol_ : Protocol::tcp;
}

void Transaction::begin_request(RequestRecord& record) {
    const Destination& to = connection_.to_;
    BodyFilter& filter = body_filter_.emplace(state_.guarded, request_);
    if (!requests_.is_done() && request_.lists("expect", "100-continue"))
        program_.write("HTTP/1.1 100 Continue\r\n\r\n");
    std::string body;
    for (std::size_t taken = 0; !requests_.is_done() && taken <= largest_checked_whole;) {
        const auto piece = requests_.read_body();
        taken += piece.size();
        body += filter.pass(piece, requests_.is_done());
    }

    // An upload to S3 may have signed its Transfer-Encoding.
    sends_chunks_ = requests_.is_chunked() && (!requests_.is_done() || has_aws_chunks(request_));
    request_.erase_hop_fields();
    if (sends_chunks_) {
        request_.set("Transfer-Encoding", "chunked");
    } else if (requests_.is_chunked() || requests_.length()) {
        request_.set("Content-Length", std::to_string(requests_.length().value_or(body.size())));
    }
    if (is_websocket_)
        request_.fields.insert(request_.fields.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
    if (state_.injector.has_one_for(to)) request_.set("Accept-Encoding", "identity");

    // The size is counted before secrets are inserted, so that it does not reveal their length.
    record.count_sent(request_.to_bytes().size() + body.size());
    state_.check_download(1);
    auto& server = connection_.server_;
    is_reused_ = server && is_open_and_silent(*server);
    if (!is_reused_) {
        const auto counted = std::exchange(record.fields.bytes_sent, 0);
        record.fields.allowed = true;
        server =
            connect_upstream(state_, to, protocol_ == Protocol::https, connection_.cancellation_, program_);
        record.fields.bytes_sent = counted;
    }

    record.fields.allowed = true;
    auto injection = state_.injector.put_values(request_, to, protocol_for_secrets());
    record.fields.secrets = std::move(injection.names);
    to_mask_ = std::move(injection.to_mask);
    for (auto& attempt : injection.withheld) state_.report(std::move(attempt));
    unsent_ = request_.to_bytes() +
              (sends_chunks_ ? to_chunk(body).append(requests_.is_done() ? last_chunk : "") : body);
}

bool Transaction::is_uploading() const {
    return !server_stopped_reading_ && (sent_ < unsent_.size() || !requests_.is_done());
}

/// Reads or sends the next piece of the body. Returns false if it has to wait for the server.
bool Transaction::advance_upload(RequestRecord& record, short& awaited) try {
    if (sent_ == unsent_.size() && body_filter_) {
        const auto piece = requests_.read_body();
        const auto cleared = body_filter_->pass(piece, requests_.is_done());
        record.count_sent(cleared.size());
        unsent_ = sends_chunks_ ? to_chunk(cleared).append(requests_.is_done() ? last_chunk : "") : cleared;
        sent_ = 0;
        return true;
    }
    const auto count = connection_.server_->try_write(std::string_view{unsent_}.substr(sent_), awaited);
    sent_ += count.value_or(0);
    return count.has_value();
} catch (const Failed&) {  // The server may have answered early and hung up.
    server_stopped_reading_ = true;
    keeps_alive_ = false;
    return true;
} catch (const Malformed& fault) {
    throw Refused{{Rule::bad_request, fault.what()}};
} catch (const CutShort& fault) {
    throw Abandoned{fault.what()};
}

/// Keeps uploading the request while it reads, since a server may reply before it has read everything.
std::size_t Transaction::read_from_server(RequestRecord& record, std::span<char> buffer) {
    Stream& server = *connection_.server_;
    while (is_uploading()) {
        short awaited = 0;
        if (advance_upload(record, awaited)) continue;
        if (const auto count = server.try_read(buffer, awaited)) return *count;
        server.wait(awaited);
    }
    return server.read(buffer);
}

void Transaction::answer_fault(RequestRecord& record, unsigned status) {
    connection_.server_.reset();
    // HTTP/1.0 has no chunks, so only a reset shows that a reply is incomplete.
    if (has_replied_ && request_.is_old) program_.cut();
    if (has_replied_) throw Abandoned{"its reply was cut short"};
    const char* const verb = status == 502 ? "could not pass on" : "refused";
    const auto text = state_.sanitize(sys::format("agentbox {} a request to {}: {}", verb,
                                                  connection_.to_.to_text(), record.fields.reason));
    // Many clients show only the status line.
    auto reason = text.substr(0, 300);
    std::ranges::replace_if(reason, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    const Head reply{.status = status,
                     .reason = reason,
                     .fields = {{"Content-Type", "text/plain; charset=utf-8"},
                                {"Content-Length", std::to_string(text.size() + 1)},
                                {"Connection", "close"}}};
    record.fields.status = status;
    record.send();
    program_.write(reply.to_bytes() + (request_.method == "HEAD" ? "" : text + "\n"));
}

namespace {

constexpr unsigned switching_protocols = 101;

/// Decompresses a reply, so that secrets in it can be masked.
class Decompressor {
public:
    void add(std::string_view compressed, const std::function<void(std::string_view)>& take) {
        while (!compressed.empty()) {
            if (!inflater_) inflater_.emplace();
            const auto state = inflater_->inflate(compressed, take);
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

bool must_decompress(const Head& reply) {
    auto codings = reply.items("content-encoding");
    std::erase(codings, "identity");
    if (codings.empty()) return false;
    if (codings.size() > 1 || (codings[0] != "gzip" && codings[0] != "x-gzip" && codings[0] != "deflate"))
        throw Failed{"its reply has a Content-Encoding from which secrets cannot be scrubbed"};
    return true;
}

}  // namespace

bool Transaction::pass_reply(RequestRecord& record) try {
    MessageReader replies{[&](std::span<char> buffer) { return read_from_server(record, buffer); }};
    Head reply = read_reply_head(replies);
    if (reply.status != switching_protocols) return pass_body(record, std::move(reply), replies);
    if (!is_websocket_ || !reply.lists("upgrade", "websocket"))
        throw Malformed{"it switched to a protocol that was not asked for"};
    pass_websocket(record, std::move(reply), replies.rest());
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

bool Transaction::pass_body(RequestRecord& record, Head reply, MessageReader& replies) {
    const bool has_body = !replies.is_done();
    const bool decompresses =
        has_body && state_.injector.has_one_for(connection_.to_) && must_decompress(reply);
    const auto length = decompresses ? std::nullopt : replies.length();
    const bool is_chunked = has_body && !length && !request_.is_old;
    const bool server_stays = reply.keeps_alive() && (!has_body || replies.length() || replies.is_chunked());
    if (has_body) state_.check_download(length.value_or(0));
    reply.erase_hop_fields();
    if (decompresses) reply.erase("content-encoding");
    if (length) reply.set("Content-Length", std::to_string(*length));
    if (is_chunked) reply.set("Transfer-Encoding", "chunked");
    if (is_uploading() && reply.status >= 300) keeps_alive_ = false;
    if (!keeps_alive_) reply.set("Connection", "close");

    SecretMasker masker{to_mask_};
    std::string unsent{masker.pass(reply.to_bytes(), true)};
    record.count_received(unsent.size());
    record.fields.status = reply.status;
    const auto flush = [&] {
        has_replied_ = true;
        program_.write(unsent);
        unsent.clear();
    };
    const auto add = [&](std::string_view piece, bool ends) {
        record.count_received(piece.size());
        const auto clean = masker.pass(piece, ends);
        unsent += is_chunked ? to_chunk(clean) : clean;
    };
    Decompressor decompressor;
    while (!replies.is_done()) {
        if (replies.rest().empty() || !length) flush();  // Otherwise the head goes out with what has come.
        const auto piece = replies.read_body();
        if (!decompresses) add(piece, false);
        if (decompresses)
            decompressor.add(piece, [&](std::string_view part) {
                add(part, false);
                flush();
            });
        if (!replies.is_done()) flush();
    }
    decompressor.finish();
    add({}, true);
    // After a success, the server expects the rest of the upload.
    for (short awaited = 0; is_uploading() && reply.status < 300; awaited = 0) {
        if (!advance_upload(record, awaited)) connection_.server_->wait(awaited);
    }
    if (is_chunked) unsent += last_chunk;
    if (!server_stays || !replies.rest().empty()) connection_.server_.reset();
    record.send();  // Sent before the program can see the reply's end.
    flush();
    return keeps_alive_;
}

void Transaction::pass_websocket(RequestRecord& record, Head reply, std::string_view early) {
    reply.erase_hop_fields();
    reply.fields.insert(reply.fields.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
    std::array leak_filters{LeakFilter{state_.guarded}, LeakFilter{state_.guarded}};
    std::array maskers{SecretMasker{to_mask_}, SecretMasker{to_mask_}};
    const auto through = [](auto& filter) {
        return [&filter](std::string_view piece, bool ends) { return std::string{filter.pass(piece, ends)}; };
    };
    FrameFilter outgoing{true, largest_checked_whole, through(leak_filters[0]), through(leak_filters[1])};
    FrameFilter incoming{false, largest_checked_whole, through(maskers[0]), through(maskers[1])};
    const auto up = [&](std::string_view bytes) {
        try {
            auto frames = outgoing.pass(bytes);
            record.count_sent(frames.size());
            return frames;
        } catch (const Malformed& fault) {
            throw Refused{{protocol::Rule::bad_request, fault.what()}};
        }
    };
    const auto down = [&](std::string_view bytes) {
        record.count_received(bytes.size());
        return incoming.pass(bytes);
    };
    has_replied_ = true;
    record.fields.status = reply.status;
    program_.write(SecretMasker{to_mask_}.pass(reply.to_bytes(), true));
    Stream& server = *connection_.server_;
    relay_both_ways({program_, server, up, up(requests_.rest())}, {server, program_, down, down(early)},
                    connection_.cancellation_);
}

}  // namespace agentbox::egress
