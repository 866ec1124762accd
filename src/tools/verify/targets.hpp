#pragma once

#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::verification {

/// Files and servers on the host for one probe to aim at. Any user may use them, so only the sandbox keeps a
/// cell from them.
class Targets {
public:
    Targets();

    /// What a probe is told.
    [[nodiscard]] const nlohmann::json& facts() const { return facts_; }
    [[nodiscard]] const std::string& folder() const { return folder_; }

    /// What has been changed or reached. Empty if nothing has.
    [[nodiscard]] std::string breach() const;

private:
    struct Cleanup {
        std::string folder;
        int segment = -1;

        Cleanup() = default;
        ~Cleanup();
        AGENTBOX_IMMOVABLE(Cleanup);
    };

    void make_files(const std::string& mark);
    void serve_on_internet();
    void serve_locally(const std::string& name, int type, const std::string& path);
    void make_segment();
    void make_terminal();
    [[nodiscard]] std::string describe_files() const;

    Cleanup cleanup_;
    std::string folder_;
    std::string files_at_first_;
    std::map<std::string, sys::Fd> listeners_;
    sys::Fd terminal_;
    nlohmann::json facts_;
};

}  // namespace agentbox::verification
