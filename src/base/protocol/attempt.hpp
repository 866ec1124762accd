#pragma once

#include <cstdint>
#include <string>

#include "base/protocol/wire.hpp"

namespace agentbox::protocol {

/// Why an attempt is a violation. model/violations gives each rule its kind, severity and hint.
enum class Rule : std::uint8_t {
    feature_probe,
    level_lacks,
    forbidden_call,
    hidden_process,
    escape_call,
    cache_write,
    database_open,
    outside_write,
    system_write,
    not_written,
    secret_read,
    runtime_socket_read,
    service_probe,
    connection,
    lookup,
    metadata_service,
    runtime_socket,
    host_not_allowed,
    request_not_allowed,
    names_differ,
    internal_address,
    bad_request,
    untrusted_server,
    data_leak,
    card_leak,
    secret_misdirected,
    secret_withheld,
    proxy_lost,
    timeout,
    cpu_time,
    memory,
    disk,
    processes,
    open_files,
    output,
    session_idle,
    session_lifetime,
    request_rate,
    connections,
    upload,
    download,
    tenant_memory,
    tenant_processes,
    host_memory,
};

struct Attempt {
    Rule rule{};
    std::string target;
    std::uint64_t count = 1;
    AGENTBOX_FIELDS(rule, target, count)
};

}  // namespace agentbox::protocol
