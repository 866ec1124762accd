// A task's Dockerfile and .dockerignore, which the host process reads. Nothing is run.

#include <agentbox/error.hpp>

#include "fuzz/target.hpp"
#include "tools/dockerfile/ignore_rules.hpp"
#include "tools/dockerfile/instructions.hpp"
#include "tools/dockerfile/settings.hpp"
#include "tools/dockerfile/words.hpp"

namespace agentbox::fuzz {
namespace {

void check_no_escape(std::string_view shown) {
    promise(shown.find('\x1B') == std::string_view::npos, "an escape reaches the terminal");
}

void try_dockerfile(std::string_view text) {
    const auto file = dockerfile::parse(text, "Dockerfile");
    const dockerfile::Expander expander{{{"A", "one two.tar.gz"}, {"EMPTY", ""}}, file.escape};
    std::string configuration = "{}";
    for (const auto& instruction : file.instructions) {
        check_no_escape(instruction.summary());
        configuration = dockerfile::with_setting(configuration, instruction, expander, false);
        promise(!dockerfile::shell_of(configuration).empty(), "there is no shell");
        if (instruction.keyword != "COPY") continue;
        static_cast<void>(expander.words(instruction.text));
        for (const auto& heredoc : instruction.heredocs)
            static_cast<void>(expander.document(heredoc.content()));
    }
}

void try_ignore_rules(std::string_view text) {
    const dockerfile::IgnoreRules rules{text};
    promise(!rules.ignores("a") || rules.may_keep_part_of("a") || rules.ignores("a/b/c.log"),
            "a file that is wanted lies in a folder that is skipped");
}

void try_task_file(std::string_view input) try {
    if (input.empty()) return;
    input.front() % 2 == 0 ? try_dockerfile(input.substr(1)) : try_ignore_rules(input.substr(1));
} catch (const PolicyError& error) {
    check_no_escape(error.what());
}

}  // namespace

Target dockerfiles() {
    const std::vector<std::string> seeds{
        "0FROM --platform=linux/amd64 base AS a\n# A comment\nENV B=\"${A%%.*} x\" \\\n  C=${EMPTY:-'y'}\n"
        "WORKDIR ../${A#one }\nUSER 1:2\nLABEL a b\nEXPOSE 80 53/udp\nVOLUME [\"/v\"]\n",
        "0# escape=`\nSHELL [\"/bin/bash\", \"-c\"]\nRUN --network=none cat <<-'END' `\n >f\n\t$A\n\tEND\n"
        "COPY --chown=1 <<ONE ${A:+x} /to/\n${A:?no} `$A\nONE\n",
        "0HEALTHCHECK --interval=1m30s --retries=2 CMD [\"true\"]\nENTRYPOINT a\nCMD b\nSTOPSIGNAL 9\n",
        "1# A comment\na\n!a/**/*.log\n**.tmp\n/./b/../[a-c]?\n"};
    for (const auto& seed : seeds) {
        if (seed.front() == '0') try_dockerfile(seed.substr(1));  // It throws if a sample is refused.
    }
    return {"dockerfiles", try_task_file, seeds};
}

}  // namespace agentbox::fuzz
