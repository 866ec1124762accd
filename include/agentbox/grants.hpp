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

// Derives a call's policy from the operator's policy (the ceiling) and a tool's manifest. See
// docs/reference/platforms.md.
namespace agentbox {

/// What a tool needs.
struct AGENTBOX_API Manifest {
    std::string name{};
    std::vector<ReadPath> read{};  ///< A path with no ":AT" appears where the ceiling shows it.
    std::vector<NetworkRule> allow{};
    std::vector<std::string> secrets{};
    std::vector<std::string> programs{};  ///< Besides the language's runtime. "*" asks for all.
    std::vector<std::string> packages{};
    Limits limits{};
    std::optional<std::uint64_t> tier{};  ///< `tier` and `may` are as in Risk, and add to the ceiling's.
    std::vector<std::string> may{};
    std::vector<ReadPath> write{};  ///< Like `read`, among the ceiling's filesystem.write.
    std::string user = "sandbox";   ///< Any other needs a ceiling whose user is root.
    bool writable_root = false;
    bool debuggers = false;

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

/// Returns what both the ceiling and the manifest allow. Reads the host only to resolve paths.
AGENTBOX_API Grant intersect(const Policy& ceiling, const Manifest& manifest);

/// Returns what a server's ceiling grants a client that asks for `wanted`. Levels, inputs, runtimes,
/// variables and secrets come only from the ceiling.
AGENTBOX_API Grant intersect(const Policy& ceiling, const Policy& wanted);

/// The tool, standing and tenant that a call is made for.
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

/// Each source of a policy (such as a file, then flags): its name, and the policy after applying it.
using Sources = std::vector<std::pair<std::string, Policy>>;

/// The policy that the subject's calls get, and where each part of it comes from.
AGENTBOX_API Explanation explain(const Policy& ceiling, const Subject& subject = {},
                                 const Sources& sources = {});

/// Returns a line for each grant that is dangerous or cannot work. Also inspects the input folders.
AGENTBOX_API std::vector<std::string> check(const Policy& policy);

}  // namespace agentbox
