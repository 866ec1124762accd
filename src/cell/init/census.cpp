#include "cell/init/census.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {

/// The name before the last ")" is the program's to choose.
ProcessStat::ProcessStat(int proc, const std::string& process) {
    const auto text = sys::try_read_file(process + "/stat", proc).value_or("");
    for (const auto field : sys::split(std::string_view{text}.substr(text.rfind(')') + 1), " "))
        numbers_.push_back(sys::leading_number(field).value_or(0));
}

std::uint64_t ProcessStat::number(std::size_t field) const {
    constexpr std::size_t first = 3;
    return field - first < numbers_.size() ? numbers_[field - first] : 0;
}

std::vector<std::string> names_in(int proc, const std::string& folder) {
    try {
        return sys::list_folder(sys::open_at(proc, folder, O_RDONLY | O_DIRECTORY).get());
    } catch (const std::system_error&) {
        return {};
    }
}

std::vector<std::string> all_in(int proc) {
    auto names = sys::list_folder(proc);
    std::erase_if(names, [](const auto& name) { return !sys::leading_number(name); });
    return names;
}

std::optional<std::vector<std::string>> family_of_init(int proc, std::optional<std::uint64_t> most_threads) {
    std::vector<std::string> family{std::to_string(::getpid())};
    std::uint64_t threads = 0;
    for (std::size_t next = 0; next < family.size(); ++next) {
        const auto folder = family[next] + "/task";
        for (const auto& thread : names_in(proc, folder)) {
            if (most_threads && ++threads > *most_threads) return std::nullopt;
            const auto children =
                sys::try_read_file(sys::format("{}/{}/children", folder, thread), proc).value_or("");
            for (const auto child : sys::split(children, " ")) {
                if (std::ranges::count(family, child) == 0) family.emplace_back(child);
            }
        }
    }
    return family;
}

std::vector<std::string> processes_of_cell(const protocol::CellPlan& plan, int proc) {
    if (!plan.process) return all_in(proc);
    return family_of_init(proc, std::nullopt).value_or(std::vector<std::string>{});
}

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes) {
    std::uint64_t threads = 0;
    for (const auto& process : processes) threads += names_in(proc, process + "/task").size();
    return threads;
}

}  // namespace agentbox::cell
