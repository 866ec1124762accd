// An audit log that has been altered, through each of its readers.

#include <agentbox/audit.hpp>

#include "base/sys/file.hpp"
#include "fuzz/target.hpp"
#include "scratch_folder.hpp"

namespace agentbox::fuzz {
namespace {

void try_log(std::string_view input) {
    static const ScratchFolder scratch;
    const auto log = scratch / "log";
    std::filesystem::remove(log);  // Truncating it would make ext4 write it to the disk.
    scratch.write("log", input);
    const auto harmless = [](std::string_view text) {
        promise(text.find('\x1B') == std::string_view::npos, "an escape reaches the terminal");
    };
    harmless(audit::verify(log).to_text());
    for (const auto style : {audit::Style::brief, audit::Style::full, audit::Style::json})
        audit::show(log, {}, style, harmless);
    promise(audit::report(log).find("<script") == std::string::npos, "a script reaches the page");
}

}  // namespace

Target logs() {
    auto sample = sys::read_file(AGENTBOX_SAMPLE_LOG);
    auto hostile = sample;
    const std::string_view agent = R"("agent":")";
    hostile.insert(hostile.find(agent) + agent.size(), R"(<script>\u001b)");
    return {"logs", try_log, {sample, hostile}};
}

}  // namespace agentbox::fuzz
