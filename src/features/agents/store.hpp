#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <agentbox/agents.hpp>
#include <agentbox/policy.hpp>

#include "features/audit/writer.hpp"

namespace agentbox::agents {

/// What an agent has just done.
struct CallOutcome {
    std::uint64_t refusals = 0;      ///< Violations above `low`, and code that was blocked.
    Severity worst = Severity::low;  ///< The highest severity among those violations.
    bool is_clean_call = false;
};

/// Updates an agent's counts and standing. Returns the reason if the standing has changed.
std::string judge(Record& record, const CallOutcome& outcome, const Provisional& rules);

/// The standing of agents. Any number of these, on any threads and in any processes, can share one file.
class Store {
public:
    /// Makes the file if need be, and checks that it is such a store. Changes also go to `log`, if it has a
    /// path.
    Store(const std::filesystem::path& file, const AuditLog& log);

    /// An unknown agent is added as provisional.
    [[nodiscard]] Standing standing_of(const Id& id) const;

    void note(const Id& id, const CallOutcome& outcome, const Provisional& rules,
              const std::string& call) const;
    void set(const Id& id, Standing standing, std::string_view by, std::string_view reason) const;

private:
    class Reader;

    /// Applies `change` to an agent's record in one transaction. If `change` returns a reason, an event is
    /// added to the history.
    Standing update(const Id& id, std::string_view by, const std::string& call,  // NOLINT(*-nodiscard)
                    const std::function<std::string(Record&)>& change) const;

    std::filesystem::path file_;
    std::shared_ptr<Reader> reader_;
    std::optional<audit::Writer> log_;
};

}  // namespace agentbox::agents
