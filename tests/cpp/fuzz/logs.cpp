// An audit log that has been altered, through each of its readers.

#include <unistd.h>

#include <fstream>

#include <agentbox/audit.hpp>

#include "base/sys/file.hpp"
#include "fuzz/target.hpp"

namespace agentbox::fuzz {
namespace {

class ScratchLog {
public:
    ScratchLog() { promise(::mkdtemp(folder_.data()) != nullptr, "there is no temporary folder"); }
    ScratchLog(const ScratchLog&) = delete;
    ScratchLog& operator=(const ScratchLog&) = delete;
    ScratchLog(ScratchLog&&) = delete;
    ScratchLog& operator=(ScratchLog&&) = delete;
    ~ScratchLog() {
        std::error_code ignored;
        std::filesystem::remove_all(folder_, ignored);
    }

    [[nodiscard]] std::filesystem::path holding(std::string_view text) const {
        auto path = std::filesystem::path{folder_} / "log";
        std::filesystem::remove(path);
        std::ofstream{path} << text;
        return path;
    }

private:
    std::string folder_ = std::filesystem::temp_directory_path() / "fuzz-XXXXXX";
};

void try_log(std::string_view input) {
    static const ScratchLog scratch;
    const auto log = scratch.holding(input);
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
