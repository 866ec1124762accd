#pragma once

#include "helpers/proxy/connection.hpp"
#include "helpers/proxy/http/reader.hpp"
#include "helpers/proxy/leak_filter.hpp"

namespace agentbox::egress {

/// One HTTP request and its reply. Each is read, judged and written anew, so the two ends never see each
/// other's framing.
class Transaction {
public:
    Transaction(Connection& connection, MessageReader& requests);

    /// Returns whether the connection can serve another request.
    bool run();

    /// Answers a request on a connection that has been refused.
    void explain(RequestRecord& record);

private:
    bool read_head(RequestRecord& record);
    void judge(RequestRecord& record);
    void begin_request(RequestRecord& record);
    [[nodiscard]] bool is_uploading() const;
    bool advance_upload(RequestRecord& record, short& awaited);
    std::size_t read_from_server(RequestRecord& record, std::span<char> buffer);
    [[nodiscard]] Protocol protocol_for_secrets() const;
    bool pass_reply(RequestRecord& record);
    Head read_reply_head(MessageReader& replies);
    bool pass_body(RequestRecord& record, Head reply, MessageReader& replies);
    void pass_websocket(RequestRecord& record, Head reply, std::string_view early);
    void answer_fault(RequestRecord& record, unsigned status);

    Connection& connection_;
    ProxyState& state_;
    Stream& program_;
    MessageReader& requests_;
    Protocol protocol_;
    Head request_;
    bool keeps_alive_ = false;
    bool is_websocket_ = false;
    bool is_reused_ = false;
    bool has_replied_ = false;
    bool server_stopped_reading_ = false;
    std::vector<std::string> to_mask_;
    std::optional<BodyFilter> body_filter_;
    bool sends_chunks_ = false;
    std::string unsent_;
    std::size_t sent_ = 0;
};

}  // namespace agentbox::egress
