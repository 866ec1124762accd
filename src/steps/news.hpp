#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "cell/listing.hpp"

namespace agentbox::cell::steps {

/// Remembers a session's workspace from one step to the next.
class News {
public:
    /// Leaves only what has changed since the last time, and adds the files that have gone.
    void sift(Listing& listing);

private:
    struct Seen {
        std::tuple<std::uint64_t, std::uint64_t, std::int64_t> stamp;
        bool is_file = false;
        std::optional<std::size_t> hash{};  ///< Of a file so new that a change might not move its time.
    };

    std::map<std::string, Seen> seen_;
};

}  // namespace agentbox::cell::steps
