// libFuzzer's entry points. scripts/fuzz runs them.

#include <cstdint>
#include <fstream>

#include "fuzz/egress.hpp"

// NOLINTBEGIN(readability-identifier-naming)

/// It writes the seeds to the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
    int number = 0;
    for (const auto& seed : agentbox::fuzz::egress_seeds())
        std::ofstream{std::string{(*arguments)[*count - 1]} + "/seed-" + std::to_string(++number)} << seed;
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
    agentbox::fuzz::try_egress({reinterpret_cast<const char*>(bytes), size});
    return 0;
}

// NOLINTEND(readability-identifier-naming)
