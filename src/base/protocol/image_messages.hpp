#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/protocol/cell_messages.hpp"

// What agentbox-unpack prints about an archive or layout, in frames as on a socket.
namespace agentbox::protocol {

/// Where a cell of agentbox-unpack has the source, and the one layer that it may change.
inline constexpr const char* image_source_place = "/image";
inline constexpr const char* layer_place = "/layer";

/// Its exit codes, besides 1 for an image that is at fault.
inline constexpr int host_is_at_fault = 2;
inline constexpr int is_no_archive = 3;

/// The answer to `describe`.
struct SourceDescription {
    std::string configuration;  ///< Empty for a tar file of a root, which is its own one layer.
    /// For each layer, the digest of its blob as it is stored, or nothing if the source does not say.
    std::vector<std::string> blobs;
    AGENTBOX_FIELDS(configuration, blobs)
};

/// `print-layers` prints (LayerStart FileData*)*, in the order that it finds them.
struct LayerStart {
    std::uint32_t index = 0;
    AGENTBOX_FIELDS(index)
};

using ImagePart = std::variant<SourceDescription, LayerStart, FileData>;

/// Its argument has one of these for each layer.
enum class LayerForm : char { omitted = '-', as_stored = 's', uncompressed = 'u' };

}  // namespace agentbox::protocol
