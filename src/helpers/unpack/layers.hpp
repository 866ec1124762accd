#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "helpers/unpack/manifest.hpp"

namespace agentbox::unpack {

/// Gives a layer's tar file uncompressed, in pieces. At its end, throws unless it matches its digests.
void read_layer(const std::string& source, const Layer& layer,
                const std::function<void(std::string_view)>& take);

/// Unpacks each layer over the last in `root`, with its whiteouts. The layers have been verified already.
void apply_layers(const std::string& source, const Manifest& manifest, const std::string& root);

}  // namespace agentbox::unpack
