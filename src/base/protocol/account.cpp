#include "base/protocol/account.hpp"

#include <algorithm>
#include <optional>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"

namespace agentbox::protocol {
namespace {

using Row = std::vector<std::string_view>;

constexpr std::size_t largest_account_file = std::size_t{8} << 20U;

std::vector<Row> rows_of(std::string_view text, std::size_t columns) {
    std::vector<Row> rows;
    for (auto line : sys::split(text, "\r\n")) {
        Row& row = rows.emplace_back();
        while (row.size() < columns) {
            row.push_back(line.substr(0, line.find(':')));
            line.remove_prefix(std::min(line.size(), row.back().size() + 1));
        }
    }
    return rows;
}

std::optional<std::uint32_t> id_in(std::string_view text) {
    const auto number = sys::leading_number(text);
    if (!number || text.find_first_not_of("0123456789") != std::string_view::npos ||
        *number >= layout::id_count)
        return std::nullopt;
    return static_cast<std::uint32_t>(*number);
}

Account find_user(std::string_view name, std::string_view users) {
    const auto number = id_in(name);
    for (const Row& row : rows_of(users, 7)) {
        const auto id = id_in(row[2]);
        const auto group = id_in(row[3]);
        if (id && group && (number ? id == number : row[0] == name))
            return {std::string{row[0]}, *id, *group, {}, std::string{row[5].empty() ? "/" : row[5]}};
    }
    if (name == "sandbox") return {};
    if (name == "root" || number == 0U) return {"root", 0, 0, {}, "/root"};
    if (number) return {"", *number, 0, {}, "/"};
    throw PolicyError{sys::format("the cell's /etc/passwd has no {} with an id below {}", sys::quoted(name),
                                  layout::id_count)};
}

std::string read_account_file(const std::string& path) {
    const sys::Fd file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)};
    return file && S_ISREG(sys::status_of(file.get()).st_mode)
               ? sys::read_all(file.get(), largest_account_file)
               : "";
}

}  // namespace

Account find_account(std::string_view user, std::string_view users, std::string_view groups) {
    const auto colon = user.find(':');
    Account account = find_user(user.substr(0, colon), users);
    const auto rows = rows_of(groups, 4);
    if (colon == std::string_view::npos) {
        for (const Row& row : rows) {
            const auto id = id_in(row[2]);
            if (id && std::ranges::count(sys::split(row[3], ","), account.name) > 0)
                account.other_groups.push_back(*id);
        }
        return account;
    }
    const auto name = user.substr(colon + 1);
    const auto named = std::ranges::find(rows, name, [](const Row& row) { return row[0]; });
    const auto group = named != rows.end() ? id_in((*named)[2]) : id_in(name == "root" ? "0" : name);
    if (!group) throw PolicyError{sys::format("the cell's /etc/group has no {}", sys::quoted(name))};
    account.group = *group;
    return account;
}

Account find_account_in(std::string_view user, const std::string& users_file,
                        const std::string& groups_file) {
    return find_account(user, read_account_file(users_file), read_account_file(groups_file));
}

}  // namespace agentbox::protocol
