#include "features/agents/sqlite.hpp"

#include <sqlite3.h>

#include <memory>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/shared_library.hpp"

namespace agentbox::agents {
namespace {

constexpr int busy_timeout_milliseconds = 60'000;

/// SQLite is never unloaded, since other threads may be using it as the process ends.
const sys::SharedLibrary& library() {
    static const auto* loaded = new sys::SharedLibrary{"libsqlite3.so.0"};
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
