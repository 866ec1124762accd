#include "features/agents/store.hpp"

#include <sqlite3.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/error.hpp>
#include <agentbox/job.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/shared_library.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"

struct sqlite3;

namespace agentbox::agents {

/// A connection, which no fork or thread may share. Destroying it rolls back what was not committed. SQLite
/// is loaded at first use. Every failure throws HostError.
class Database {
public:
    /// The file must exist.
    explicit Database(const std::filesystem::path& file);
    ~Database();
    AGENTBOX_IMMOVABLE(Database);

    using Row = std::vector<std::string>;

    /// Runs one statement. Values go in and come out as text.
    std::vector<Row> run(const char* statement,
                         std::initializer_list<std::string_view> values = {}) const;  // NOLINT(*-nodiscard)

private:
    void check(int status) const;

    std::string file_;
    sqlite3* handle_ = nullptr;
};

namespace {

constexpr int busy_timeout_milliseconds = 60'000;

/// SQLite is never unloaded, since other threads may be using it as the process ends.
const sys::SharedLibrary& library() {
    static const auto* loaded = new sys::SharedLibrary{"libsqlite3.so.0", "sqlite3_open_v2"};
    if (!*loaded) throw HostError{"provisional.store needs SQLite (apt install libsqlite3-0)"};
    return *loaded;
}

#define SQLITE(name) library().find<decltype(sqlite3_##name)>("sqlite3_" #name)

}  // namespace

Database::Database(const std::filesystem::path& file) : file_{std::filesystem::absolute(file)} {
    const int status = SQLITE(open_v2)(file_.c_str(), &handle_, SQLITE_OPEN_READWRITE, nullptr);
    if (status != SQLITE_OK) SQLITE(close)(handle_);
    check(status);
    SQLITE(busy_timeout)(handle_, busy_timeout_milliseconds);
}

Database::~Database() {  // NOLINT(bugprone-exception-escape): the library has been found by now.
    SQLITE(close)(handle_);
}

void Database::check(int status) const {
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
    throw HostError{
        sys::format("cannot use the store of agents {}: {}", sys::quoted(file_), SQLITE(errstr)(status))};
}

std::vector<Database::Row> Database::run(const char* statement,
                                         std::initializer_list<std::string_view> values) const {
    sqlite3_stmt* prepared = nullptr;
    check(SQLITE(prepare_v2)(handle_, statement, -1, &prepared, nullptr));
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner{prepared, SQLITE(finalize)};
    for (int place = 0; const auto value : values)
        check(SQLITE(bind_text)(prepared, ++place, value.empty() ? "" : value.data(),
                                static_cast<int>(value.size()), nullptr));
    std::vector<Row> rows;
    int status = SQLITE_OK;
    while ((status = SQLITE(step)(prepared)) == SQLITE_ROW) {
        Row& row = rows.emplace_back();
        for (int column = 0; column < SQLITE(column_count)(prepared); ++column) {
            const auto* text = reinterpret_cast<const char*>(SQLITE(column_text)(prepared, column));
            row.emplace_back(text == nullptr ? "" : text, SQLITE(column_bytes)(prepared, column));
        }
    }
    check(status);
    return rows;
}

}  // namespace agentbox::agents

namespace agentbox {
namespace {

constexpr std::array standings{"provisional", "trusted", "quarantined"};
constexpr std::uint64_t most_counted = 1'000'000'000'000;  // The count comes from a cell, so it is bounded.

}  // namespace

std::string_view to_string(Standing standing) {
    return standings.at(static_cast<std::size_t>(standing));
}

Standing parse_standing(std::string_view name) {
    const auto* found = std::ranges::find(standings, name);
    if (found != standings.end()) return static_cast<Standing>(found - standings.begin());
    throw PolicyError{sys::format("standing: there is no {}; {}", sys::quoted(name),
                                  sys::suggest(name, {standings.begin(), standings.end()}))};
}

std::string agents::judge(Record& record, const CallOutcome& outcome, const Provisional& rules) {
    const auto become = [&](Standing standing, std::string reason) {
        record.standing = standing;
        return reason;
    };
    record.refusals = std::min(record.refusals + std::min(outcome.refusals, most_counted), most_counted);
    if (outcome.refusals > 0) record.clean_calls = 0;
    if (record.standing == Standing::quarantined) return {};
    if (outcome.worst == Severity::critical) return become(Standing::quarantined, "a critical violation");
    if (rules.budget && record.refusals >= *rules.budget)
        return become(Standing::quarantined,
                      sys::format("its budget of {} refused attempts is spent", *rules.budget));
    if (record.standing == Standing::trusted)
        return outcome.worst == Severity::high ? become(Standing::provisional, "a high violation") : "";
    if (!outcome.is_clean_call || ++record.clean_calls < rules.promote_after.value_or(most_counted))
        return {};
    return become(Standing::trusted, sys::format("{} clean calls in a row", record.clean_calls));
}

}  // namespace agentbox

namespace agentbox::agents {
namespace {

constexpr std::string_view application = "1634165368";  // "agbx"
constexpr std::string_view schema_version = "1";
constexpr auto longest_reason = kibibytes(64);

constexpr std::array schema{
    "CREATE TABLE agents (agent TEXT NOT NULL, agent_version TEXT NOT NULL, tenant TEXT NOT NULL, "
    "standing TEXT NOT NULL, clean_calls INTEGER NOT NULL, refusals INTEGER NOT NULL, PRIMARY KEY (agent,"
    " agent_version, tenant))",
    "CREATE TABLE history (number INTEGER PRIMARY KEY, time TEXT NOT NULL, agent TEXT NOT NULL, "
    "agent_version TEXT NOT NULL, tenant TEXT NOT NULL, standing TEXT NOT NULL, author TEXT NOT NULL, "
    "reason TEXT NOT NULL)"};

std::string value_of(const Database& database, const char* query) {
    return database.run(query).at(0).at(0);
}

bool is_blank(const Database& database) {
    return value_of(database, "SELECT count(*) FROM sqlite_master") == "0" &&
           value_of(database, "PRAGMA application_id") == "0";
}

void check_format(const Database& database, const std::filesystem::path& file) {
    if (value_of(database, "PRAGMA application_id") != application)
        throw PolicyError{
            sys::format("{} is not a store of agents; name another file", sys::quoted(file.native()))};
    if (const auto version = value_of(database, "PRAGMA user_version"); version != schema_version)
        throw HostError{sys::format("the store of agents {} has version {}, which needs a later agentbox",
                                    sys::quoted(file.native()), version)};
}

Record to_record(const Database::Row& row) {
    return {Id{row.at(0), row.at(1), row.at(2)}, parse_standing(row.at(3)),
            sys::leading_number(row.at(4)).value_or(0), sys::leading_number(row.at(5)).value_or(0)};
}

std::optional<Record> find(const Database& database, const Id& id) {
    const auto rows =
        database.run("SELECT * FROM agents WHERE agent = ? AND agent_version = ? AND tenant = ?",
                     {id.agent, id.agent_version, id.tenant});
    return rows.empty() ? std::nullopt : std::optional{to_record(rows.front())};
}

std::vector<Database::Row> read_all(const std::filesystem::path& file, const char* query) {
    const Database database{sys::at_place("the store", [&] { return sys::resolve_existing(file); })};
    database.run("BEGIN");
    if (is_blank(database)) return {};
    check_format(database, file);
    return database.run(query);
}

void check_text(std::string_view key, std::string_view text, ByteSize most) {
    if (text.size() > most.bytes || !sys::is_utf8(text))
        throw PolicyError{sys::format("{}: give at most {} bytes of UTF-8", key, most.bytes)};
}

}  // namespace

/// Keeps a connection for the look-up that every call makes, since opening one takes longer than the query.
class Store::Reader {
public:
    std::optional<Record> find(const std::filesystem::path& file, const Id& id) {
        const std::unique_lock lock{mutex_, std::try_to_lock};
        struct stat status{};
        if (!lock || ::stat(file.c_str(), &status) != 0) return agents::find(Database{file}, id);
        // The store may have been replaced, as from a backup. SQLite itself notices only its own writes.
        const std::tuple version{status.st_dev, status.st_ino, sys::nanoseconds_of(status.st_ctim)};
        if (!database_ || version != version_) database_.emplace(file);
        version_ = version;
        return agents::find(*database_, id);
    }

private:
    std::mutex mutex_;
    std::optional<Database> database_;
    std::tuple<dev_t, ino_t, std::int64_t> version_;
};

Store::Store(const std::filesystem::path& file, const AuditLog& log)
    : file_{std::filesystem::absolute(file)}, reader_{std::make_shared<Reader>()} {
    if (!log.path.empty()) log_.emplace(log);
    // mknod makes the file without opening it. Closing any descriptor for it would drop the POSIX locks that
    // other threads hold.
    if (::mknod(file_.c_str(), S_IFREG | 0600U, 0) != 0 && errno != EEXIST)
        throw PolicyError{sys::format("cannot make the store of agents {}: {}", sys::quoted(file_.native()),
                                      sys::error_text(errno))};
    const Database database{file_};
    database.run("BEGIN IMMEDIATE");
    if (is_blank(database)) {
        for (const char* statement : schema) database.run(statement);
        database.run(sys::format("PRAGMA application_id = {}", application).c_str());
        database.run(sys::format("PRAGMA user_version = {}", schema_version).c_str());
    }
    check_format(database, file_);
    database.run("COMMIT");
}

Standing Store::standing_of(const Id& id) const {
    if (const auto record = reader_->find(file_, id)) return record->standing;
    return update(id, "", "", [](Record&) { return ""; });
}

void Store::note(const Id& id, const CallOutcome& outcome, const Provisional& rules,
                 const std::string& call) const {
    update(id, "", call, [&](Record& record) { return judge(record, outcome, rules); });
}

void Store::set(const Id& id, Standing standing, std::string_view by, std::string_view reason) const {
    update(id, by, "", [&](Record& record) {
        record = {id, standing, 0, standing == Standing::quarantined ? record.refusals : 0};
        return std::string{reason.empty() ? "no reason was given" : reason};
    });
}

Standing Store::update(const Id& id, std::string_view by, const std::string& call,
                       const std::function<std::string(Record&)>& change) const {
    const Database database{file_};
    database.run("BEGIN IMMEDIATE");
    check_format(database, file_);
    const auto before = find(database, id);
    Record record = before.value_or(Record{id});
    auto reason = change(record);
    if (!before && reason.empty()) reason = "it has not been seen before";
    const auto standing = to_string(record.standing);
    if (record != before)
        database.run("INSERT OR REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?)",
                     {id.agent, id.agent_version, id.tenant, standing, std::to_string(record.clean_calls),
                      std::to_string(record.refusals)});
    if (!reason.empty())
        database.run("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                     {audit::timestamp(), id.agent, id.agent_version, id.tenant, standing, by, reason});
    const auto write_to_log = [&] {
        if (!log_ || reason.empty()) return;
        log_->append("standing", audit::dump({{"agent", id.agent},
                                              {"agent_version", id.agent_version},
                                              {"tenant", id.tenant},
                                              {"standing", standing},
                                              {"was", before ? to_string(before->standing) : ""},
                                              {"by", by},
                                              {"reason", reason},
                                              {"call_id", call}}));
    };
    // A promotion is logged before it is committed, and a demotion after. So an audit log that cannot be
    // written blocks only promotions.
    const bool gains =
        record.standing == Standing::trusted || (before && before->standing == Standing::quarantined);
    if (gains) write_to_log();
    database.run("COMMIT");
    if (!gains) write_to_log();
    return record.standing;
}

std::vector<Record> list(const std::filesystem::path& store) {
    std::vector<Record> records;
    for (const auto& row : read_all(store, "SELECT * FROM agents ORDER BY tenant, agent, agent_version"))
        records.push_back(to_record(row));
    return records;
}

std::vector<Event> history(const std::filesystem::path& store) {
    std::vector<Event> events;
    for (const auto& row : read_all(store, "SELECT * FROM history ORDER BY number"))
        events.push_back({row.at(1), Id{row.at(2), row.at(3), row.at(4)}, parse_standing(row.at(5)),
                          row.at(6), row.at(7)});
    return events;
}

void set(const std::filesystem::path& store, const Id& id, Standing standing, std::string_view by,
         std::string_view reason, const AuditLog& log) {
    if (id.agent.empty()) throw PolicyError{"agent: it is empty"};
    if (sys::trim(by).empty()) throw PolicyError{"by: it is empty; say who decided"};
    check_text("agent", id.agent, bounds::label);
    check_text("agent_version", id.agent_version, bounds::label);
    check_text("tenant", id.tenant, bounds::label);
    check_text("by", by, bounds::label);
    check_text("reason", reason, longest_reason);
    // The store must exist, or a mistyped path would quarantine an agent in a store that nothing reads.
    Store{sys::at_place("the store", [&] { return sys::resolve_existing(store); }), log}.set(id, standing, by,
                                                                                             reason);
}

}  // namespace agentbox::agents
