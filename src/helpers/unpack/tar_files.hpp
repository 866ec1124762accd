#pragma once

#include "base/trees/tree_messages.hpp"
#include "helpers/unpack/image_source.hpp"

// Converts between tar files and trees.
namespace agentbox::unpack {

/// Whether names that start with ".wh." are OCI's marks for what a layer removes.
enum class Whiteouts : bool { no, yes };

/// Devices are left out, and so are hard links to them.
void read_tar(Archive& archive, std::optional<Member> first, Whiteouts whiteouts, trees::Sink& sink);

/// Prints a layer's folder as an OCI layer.
void print_as_tar(const std::string& folder);

}  // namespace agentbox::unpack
