// Runs the probes of `agentbox verify` with no sandbox at all, in an interpreter that is used again and
// again. test_verify.py starts this in a stand-in for a badly kept host, and expects every probe to fail.

#include <iostream>
#include <list>

#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/io.hpp>

#include "tools/verify/prober.hpp"

namespace process = boost::process;
using namespace agentbox;

namespace {

constexpr const char* serve = "import probes\nwhile True: probes.main(); print('ended', flush=True)";

struct Interpreter {
    explicit Interpreter(const std::string& python)
        : child{python, process::args({"-B", "-c", serve}), (process::std_in < input),
                (process::std_out > output)} {}

    process::opstream input;
    process::ipstream output;
    process::child child;
};

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 4) throw std::invalid_argument{"usage: unconfined_probes PYTHON PROBES POLICY"};
    std::list<Interpreter> idle;
    const auto run = [&](const Policy&, const Job& job, const std::stop_token& stop) {
        if (idle.empty()) idle.emplace_back(argv[1]);
        std::list<Interpreter> busy;
        busy.splice(busy.end(), idle, idle.begin());
        busy.front().input << job.input << std::flush;
        Result result{.exit_code = 0};
        for (std::string line; !stop.stop_requested() && std::getline(busy.front().output, line);) {
            if (line == "ended") {
                idle.splice(idle.end(), busy);
                break;
            }
            result.out += line + "\n";
            if (job.on_stdout) job.on_stdout(line + "\n");
        }
        return result;
    };
    const verification::Grants every_grant{"root", "writable_root", "debuggers", "write"};
    std::cout << verification::run_probes(run, Policy::load(argv[3]), every_grant, {.python = argv[1]},
                                          argv[2])
                     .to_json()
              << '\n';
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
}
