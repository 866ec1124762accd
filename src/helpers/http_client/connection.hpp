#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <boost/asio/buffer.hpp>
#include <boost/asio/io_context.hpp>

#include "base/sys/immovable.hpp"
#include "model/policy/network.hpp"

namespace boost::asio::ssl {
class context;  // NOLINT(readability-identifier-naming)
}

// How the helpers reach a server that the operator has named.
namespace agentbox::http_client {

namespace asio = boost::asio;
using Code = boost::system::error_code;

/// Runs Asio's asynchronous operations one after another, blocking for each, under one deadline.
class BlockingRunner {
public:
    /// The completion handler for an operation.
    struct Done {
        std::shared_ptr<Code> outcome;
        void operator()(const Code& error, std::size_t /*bytes*/ = 0) const { *outcome = error; }
    };

    /// Throws HostError if the operation fails or time runs out.
    void run(std::string_view action, const std::function<void(Done)>& begin);

    asio::io_context context;

private:
    static constexpr std::chrono::seconds timeout{10};

    std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + timeout;
    std::shared_ptr<Code> outcome_ = std::make_shared<Code>();
};

using Tls = std::shared_ptr<asio::ssl::context>;

/// Makes a TLS context that trusts the certificates in `ca`, or else the system's.
Tls tls_for(const policy::Url& url, const std::string& ca);

/// An Asio stream to a server, with TLS if its URL asks for that. It is one type for both, and passes on one
/// type of handler, since each pairing of stream and handler takes seconds to compile.
class Connection {
public:
    using executor_type = asio::io_context::executor_type;  // NOLINT(readability-identifier-naming)

    /// Connects, or throws HostError.
    Connection(BlockingRunner& runner, const policy::Url& url, const Tls& tls);
    ~Connection();
    AGENTBOX_IMMOVABLE(Connection);

    [[nodiscard]] executor_type get_executor() const { return executor_; }

    template <class Buffers, class Handler>
    void async_read_some(const Buffers& buffers, Handler&& handler) {
        read({asio::buffer_sequence_begin(buffers), asio::buffer_sequence_end(buffers)},
             copyable(std::forward<Handler>(handler)));
    }

    template <class Buffers, class Handler>
    void async_write_some(const Buffers& buffers, Handler&& handler) {
        write({asio::buffer_sequence_begin(buffers), asio::buffer_sequence_end(buffers)},
              copyable(std::forward<Handler>(handler)));
    }

    void close();

private:
    struct Streams;
    using Completion = std::function<void(Code, std::size_t)>;

    /// Wraps a handler for std::function, since Asio's handlers can only be moved.
    template <class Handler>
    static Completion copyable(Handler&& handler) {
        return [held = std::make_shared<std::decay_t<Handler>>(std::forward<Handler>(handler))](
                   Code error, std::size_t bytes) { (*held)(error, bytes); };
    }

    void read(const std::vector<asio::mutable_buffer>& buffers, Completion done);
    void write(const std::vector<asio::const_buffer>& buffers, Completion done);

    executor_type executor_;
    std::unique_ptr<Streams> streams_;
};

}  // namespace agentbox::http_client
