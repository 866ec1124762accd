#include "cli/review.hpp"

#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "cli/streams.hpp"

namespace agentbox::cli {

bool ask_on_terminal(const Job& job, const ScanReport& report) {
    std::ofstream screen{"/dev/tty", std::ios::in | std::ios::out};
    std::ifstream keys{"/dev/tty"};
    if (!screen || !keys) {
        note("--review: there is no terminal to ask on");
        return false;
    }
    std::istringstream code{job.argv.empty() ? job.source : fmt::to_string(fmt::join(job.argv, " "))};
    std::string line;
    for (int number = 1; std::getline(code, line); ++number)
        screen << fmt::format("{:>4} | {}\n", number, printable(line));
    screen << TerminalFilter{}.pass(report.to_text()) << "Run it? [y/N] " << std::flush;
    return std::getline(keys, line) && (line == "y" || line == "yes");
}

}  // namespace agentbox::cli
