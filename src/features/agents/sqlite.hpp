#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

struct sqlite3;

namespace agentbox::agents {

/// A connection that is used for one transaction, so that no fork or thread ever shares one. Destroying it
/// rolls back what was not committed. SQLite is loaded at first use. Every failure throws HostError.
class Database {
public:
    /// The file must exist.
    explicit Database(const std::filesystem::path& file);
    Database(const Database&) = delete;
    Database& operator=(const Database&) = delete;
    Database(Database&&) = delete;
    Database& operator=(Database&&) = delete;
    ~Database();

    using Row = std::vector<std::string>;

    /// Runs one statement. Values go in and come out as text.
    std::vector<Row> run(const char* statement,
                         std::initializer_list<std::string_view> values = {}) const;  // NOLINT(*-nodiscard)

private:
    void check(int status) const;

    std::string file_;
    sqlite3* handle_ = nullptr;
};

}  // namespace agentbox::agents
