// An agent loop: ask a model for code, run it, and show the model what went wrong until it works.
// agent_loop.py is the same in Python.

#include <iostream>
#include <string>

#include <agentbox/agentbox.hpp>

namespace {

/// A scripted model, so that this runs with no API key. It misspells a column until it sees the error.
std::string ask_model(const std::string& conversation) {
    const std::string column = conversation.find("KeyError") == std::string::npos ? "Amount" : "amount";
    return "import csv\n"
           "total = sum(int(row['" +
           column +
           "']) for row in csv.DictReader(open('sales.csv')))\n"
           "print(total, file=open('total.txt', 'w'))\n";
}

int solve() {
    agentbox::Policy policy;
    policy.limits.timeout = std::chrono::seconds{10};
    policy.limits.memory = agentbox::mebibytes(256);
    agentbox::Sandbox box{policy};

    const agentbox::Files data{{"sales.csv", "item,amount\ntea,30\ncake,12\n"}};
    std::string conversation = "Add up sales.csv, and write the sum to total.txt.\n";
    for (int attempt = 1; attempt <= 3; ++attempt) {
        const auto result = box.run({.source = ask_model(conversation), .files = data});
        std::cout << "attempt " << attempt << ": the program " << result.summary() << '\n';
        if (result.ok() && result.files.contains("total.txt")) {
            std::cout << "total: " << result.files.at("total.txt");
            return 0;
        }
        conversation += result.err;
    }
    return 1;
}

}  // namespace

int main() {
    try {
        return solve();
    } catch (const agentbox::Error& error) {
        std::cerr << error.what() << '\n';
        return 2;
    }
}
