#pragma once

#include <functional>
#include <optional>

#include "features/agents/conduct.hpp"
#include "features/audit/writer.hpp"

namespace agentbox::agents {

/// The standing of agents. Any number of these, on any threads and in any processes, can share one file.
class Store {
public:
    /// Makes the file if need be, and checks that it is such a store. Changes also go to `log`, if it has a
    /// path.
    Store(const std::filesystem::path& file, const AuditLog& log);

    /// One that has not been seen is put down as provisional.
    [[nodiscard]] Standing standing_of(const Id& id) const;

    void note(const Id& id, const Conduct& conduct, const Provisional& rules, const std::string& call) const;
    void set(const Id& id, Standing standing, std::string_view by, std::string_view reason) const;

private:
    /// `change` returns a reason if the history is to have an event.
    Standing update(const Id& id, std::string_view by, const std::string& call,  // NOLINT(*-nodiscard)
                    const std::function<std::string(Record&)>& change) const;

    std::filesystem::path file_;
    std::optional<audit::Writer> log_;
};

}  // namespace agentbox::agents
