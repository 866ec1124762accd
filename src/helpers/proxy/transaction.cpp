
#include "helpers/proxy/transaction.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "helpers/proxy/dial.hpp"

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
      desk_{connection.desk_},
      program_{connection.program_},
      requests_{requests},
      protocol_{program_.is_secure() ? Protocol::https : Protocol::http} {}

bool Transaction::run() {
    Visit visit{desk_, connection_.to_, ""};
    try {
        try {
            desk_.take_turn(connection_.halt_);
            if (!read_head(visit)) return false;
            judge(visit);
            connection_.take_slot();
            begin_request(visit);
        } catch (const Malformed& fault) {
            throw Refused{{Rule::bad_request, fault.what()}};
        }
        return pass_reply(visit);
    } catch (const Refused& refused) {
        visit.end_with(refused);
        const unsigned status = refused.rule == Rule::bad_request ? 400 : 403;
        answer_fault(visit, visit.record.allowed ? 502 : status);
    } catch (const Failed& failed) {
        visit.end_with(failed);
        answer_fault(visit, 502);
    } catch (const std::exception& fault) {
        visit.end_with(fault);
        throw;
    }
    return false;
}

void Transaction::explain(Visit& visit) {
    if (!read_head(visit)) return;
    if (const auto refusal = desk_.rules()->judge_connection(connection_.to_, protocol_))
        visit.record.reason = refusal->reason;
    answer_fault(visit, 403);
}

bool Transaction::read_head(Visit& visit) {
    const char* const protocol = protocol_ == Protocol::https ? "https" : "http";
    if (visit.record.protocol.empty()) visit.record.protocol = protocol;
    auto head = requests_.read_request();
    if (!head) return false;
    request_ = std::move(*head);
    keeps_alive_ = request_.keeps_alive();
    is_websocket_ = request_.lists("upgrade", "websocket");
    visit.record.protocol = protocol;
    visit.record.method = request_.method;
    visit.record.path = request_.target;
    return true;
}

void Transaction::judge(Visit& visit) {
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
    visit.record.host = to.host;

    // A server that ignores the body of a GET or HEAD would read it as the next request.
    const bool has_stray_body =
        !requests_.is_done() && (request_.method == "GET" || request_.method == "HEAD");
    const Question question{protocol_, is_websocket_ ? "WEBSOCKET" : request_.method, request_.target,
                            has_stray_body || std::ranges::any_of(request_.fields, overrides)};
    // Set before the check, so that a concurrent tightening cannot miss this request.
    connection_.set_question(question);
    if (const auto refusal = desk_.rules()->judge_request(to, question))
        throw Refused{*refusal, refusal->rule == Rule::request_not_allowed
                                    ? sys::format("{} {} at ", question.method, request_.target)
                                    : ""};

    desk_.vault.put_placeholders(request_, to, protocol_for_secrets());
    visit.record.path = "(withheld)";
    Sieve{desk_.guarded}.pass(request_.to_bytes(), true);
    visit.record.path = request_.target;
}

Protocol Transaction::protocol_for_secrets() const {
    return desk_.rules()->is_inspected(connection_.to_) ? protocol_ : Protocol::tcp;
}

void Transaction::begin_request(Visit& visit) {
    const Destination& to = connection_.to_;
    BodyFilter& filter = body_filter_.emplace(desk_.guarded, request_);
    if (!requests_.is_done() && request_.lists("expect", "100-continue"))
        program_.write("HTTP/1.1 100 Continue\r\n\r\n");
    std::string body;
    for (std::size_t taken = 0; !requests_.is_done() && taken <= held_whole;) {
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
    if (desk_.vault.has_one_for(to)) request_.set("Accept-Encoding", "identity");

    // The size is counted before secrets are inserted, so that it does not reveal their length.
    visit.count_sent(request_.to_bytes().size() + body.size());
    desk_.check_download(1);
    auto& server = connection_.server_;
    is_reused_ = server && is_open_and_silent(*server);
    if (!is_reused_) {
        const auto counted = std::exchange(visit.record.bytes_sent, 0);
        visit.record.allowed = true;
        server = dial(desk_, to, protocol_ == Protocol::https, connection_.halt_, program_);
        visit.record.bytes_sent = counted;
    }

    visit.record.allowed = true;
    auto filling = desk_.vault.put_values(request_, to, protocol_for_secrets());
    visit.record.secrets = std::move(filling.names);
    to_scrub_ = std::move(filling.to_scrub);
    for (auto& attempt : filling.withheld) desk_.report(std::move(attempt));
    unsent_ = request_.to_bytes() +
              (sends_chunks_ ? to_chunk(body).append(requests_.is_done() ? last_chunk : "") : body);
}

bool Transaction::is_uploading() const {
    return !server_stopped_reading_ && (sent_ < unsent_.size() || !requests_.is_done());
}

/// Reads or sends the next piece of the body. Returns false if it has to wait for the server.
bool Transaction::advance_upload(Visit& visit, short& awaited) try {
    if (sent_ == unsent_.size() && body_filter_) {
        const auto piece = requests_.read_body();
        const auto cleared = body_filter_->pass(piece, requests_.is_done());
        visit.count_sent(cleared.size());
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
std::size_t Transaction::read_from_server(Visit& visit, std::span<char> buffer) {
    Stream& server = *connection_.server_;
    while (is_uploading()) {
        short awaited = 0;
        if (advance_upload(visit, awaited)) continue;
        if (const auto count = server.try_read(buffer, awaited)) return *count;
        server.wait(awaited);
    }
    return server.read(buffer);
}

void Transaction::answer_fault(Visit& visit, unsigned status) {
    connection_.server_.reset();
    // HTTP/1.0 has no chunks, so only a reset shows that a reply is incomplete.
    if (has_replied_ && request_.is_old) program_.cut();
    if (has_replied_) throw Abandoned{"its reply was cut short"};
    const char* const verb = status == 502 ? "could not pass on" : "refused";
    const auto text = desk_.harmless(
        sys::format("agentbox {} a request to {}: {}", verb, connection_.to_.to_text(), visit.record.reason));
    // Many clients show only the status line.
    auto reason = text.substr(0, 300);
    std::ranges::replace_if(reason, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    const Head reply{.status = status,
                     .reason = reason,
                     .fields = {{"Content-Type", "text/plain; charset=utf-8"},
                                {"Content-Length", std::to_string(text.size() + 1)},
                                {"Connection", "close"}}};
    visit.record.status = status;
    visit.send();
    program_.write(reply.to_bytes() + (request_.method == "HEAD" ? "" : text + "\n"));
}

}  // namespace agentbox::egress
