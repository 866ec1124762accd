#pragma once

#include <string>
#include <string_view>
#include <vector>

// A tar archive cannot say that a file is gone. So the archive of an overlay starts with a pax global header,
// whose comment lists the deleted paths. Every tar passes over a comment.
namespace agentbox::engine {

/// Empty if there are no paths.
std::string deletion_header(const std::vector<std::string>& paths);

/// How many bytes of the archive deleted_paths needs, given its first 1,024 or more. 0 if it has no such
/// header.
std::size_t deletion_header_size(std::string_view start);

/// With a NUL after each. Throws RunError if the header is cut or damaged.
std::string deleted_paths(std::string_view start);

}  // namespace agentbox::engine
