// libFuzzer's entry points. scripts/fuzz runs them.

#include <cstdint>
#include <fstream>

#include "fuzz/target.hpp"

namespace {

void (*chosen)(std::string_view) = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

/// The last argument is the corpus, a folder with the target's name. It writes the seeds there.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
    const std::string corpus = (*arguments)[*count - 1];
    for (const auto& target : agentbox::fuzz::targets()) {
        if (!corpus.starts_with(target.name)) continue;
        chosen = target.try_input;
        int number = 0;
        for (const auto& seed : target.seeds)
            std::ofstream{corpus + "/seed-" + std::to_string(++number)} << seed;
    }
    agentbox::fuzz::promise(chosen != nullptr, "no target has that name");
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
    chosen({reinterpret_cast<const char*>(bytes), size});
    return 0;
}

// NOLINTEND(readability-identifier-naming)
