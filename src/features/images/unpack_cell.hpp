#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/sandbox.hpp>

#include "base/protocol/image_messages.hpp"

namespace agentbox::images {

/// One run of agentbox-unpack, in a cell of its own. An image may take that program over, so each run can
/// reach only its source or one layer. Failures are PolicyError or HostError.
class UnpackCell {
public:
    struct Reach {
        std::filesystem::path source{};
        std::filesystem::path layer{};
    };

    /// Of `policy`, it uses filesystem.image_size and the cgroup.
    UnpackCell(const Policy& policy, const Reach& reach, std::vector<std::string> arguments,
               OutputCallback on_output = {});

    /// Throws if the program has ended.
    void write(std::string_view input);

    /// Ends its input and waits. Its exit code is 0 or protocol::is_no_archive.
    Result finish();

private:
    Sandbox box_;
    Call call_;
};

/// Runs an action that prints messages, and passes on each.
void read_image_parts(const Policy& policy, const std::filesystem::path& source,
                      std::vector<std::string> arguments,
                      const std::function<void(const protocol::ImagePart&)>& take);

/// Throws a PolicyError that says what agentbox-unpack printed and should not have.
[[noreturn]] void refuse_image_output(std::string_view what);

}  // namespace agentbox::images
