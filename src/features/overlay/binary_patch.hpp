#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "features/overlay/host_file.hpp"

// The parts of git's binary patches. Each function returns nothing if libcrypto or zlib is missing.
namespace agentbox::overlay {

/// The id, in hex, that git gives a file with these bytes.
std::optional<std::string> try_blob_id(std::string_view bytes, std::size_t id_size);

/// The same for a host's file, which is read a piece at a time.
std::optional<std::string> try_blob_id(const HostFile& host, std::size_t id_size);

/// The hunk that replaces a file's contents with these.
std::optional<std::string> try_binary_hunk(std::string_view bytes);

}  // namespace agentbox::overlay
