#include "host/remote/remote_client.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::host {
namespace {

protocol::Server server_of(const Remote& remote) {
    auto token = sys::host_variable(remote.token_env.c_str());
    if (token.empty() ||
        !std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter < '\x7F'; }))
        throw PolicyError{
            sys::format("remote.token_env: set {} to the server's token, which is ASCII with no spaces",
                        sys::quoted(remote.token_env))};
    const auto ca = [&] { return remote.ca ? sys::resolve_existing(*remote.ca).native() : ""; };
    return {remote.url, std::move(token), sys::at_place("remote.ca", ca)};
}

}  // namespace

RemoteClient::RemoteClient(const Remote& remote)
    : ResidentHelper{"agentbox-dialer", server_of(remote), "OpenSSL 3"}, url{remote.url} {}

sys::Fd RemoteClient::dial() {
    auto [ours, theirs] = sys::make_socket_pair();
    hand_over(protocol::Dial{}, protocol::descriptor_list(std::move(theirs)));
    return std::move(ours);
}

}  // namespace agentbox::host
