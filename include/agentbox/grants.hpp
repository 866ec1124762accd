#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>

// From declarations to the policy that a call gets. docs/reference/platforms.md describes them.
namespace agentbox {

/// What a tool needs.
struct AGENTBOX_API Manifest {
    std::string name{};
    std::vector<ReadPath> read{};  ///< With no place of its own, a path appears where the ceiling shows it.
    std::vector<NetworkRule> allow{};
    std::vector<std::string> secrets{};
    std::vector<std::string> programs{};  ///< Besides the language's runtime. "*" asks for all.
    std::vector<std::string> packages{};
    Limits limits{};
    std::optional<std::uint64_t> tier{};  ///< These two are as in Risk, and add to the ceiling's.
    std::vector<std::string> may{};

    static Manifest load(const std::filesystem::path& file);
    static Manifest from_toml(std::string_view text);
    static Manifest from_json(std::string_view text);

    [[nodiscard]] std::string to_json() const;

    /// Throws PolicyError.
    void validate() const;

    bool operator==(const Manifest&) const = default;
};

struct Grant {
    Policy policy{};
    std::vector<std::string> withheld{};  ///< A line for each thing that was asked for and not given in full.
};

/// What both the ceiling and the manifest allow. It looks at the host only to resolve paths.
AGENTBOX_API Grant intersect(const Policy& ceiling, const Manifest& manifest);

/// What a server's ceiling gives a client that asks for `wanted`. Levels, inputs, runtimes, variables and
/// secrets are the ceiling's alone.
AGENTBOX_API Grant intersect(const Policy& ceiling, const Policy& wanted);

/// Whom a call is for.
struct Subject {
    std::optional<Manifest> tool{};
    bool provisional = false;
    std::optional<std::string> tenant{};
};

struct AGENTBOX_API Explanation {
    struct Row {
        std::string key{};
        std::string value{};  ///< As in TOML.
        std::string origin{};
    };

    Grant grant{};
    std::vector<Row> origins{};

    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

/// A policy as it stood after each of its sources, such as a file and then flags, with the source's name.
using Sources = std::vector<std::pair<std::string, Policy>>;

/// The policy that the subject's calls get, and where each part of it comes from.
AGENTBOX_API Explanation explain(const Policy& ceiling, const Subject& subject = {},
                                 const Sources& sources = {});

/// A line for each grant that is dangerous, or that cannot work. It looks into the folders that are shown.
AGENTBOX_API std::vector<std::string> check(const Policy& policy);

}  // namespace agentbox
