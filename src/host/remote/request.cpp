#include "host/remote/request.hpp"

#include "base/protocol/named_frame.hpp"

namespace agentbox::remote {

std::string describe_policy(Policy policy) {
    policy.isolation = {Isolation::remote};
    policy.environment.clear();  // It goes with each job, and so never reaches the server's template.
    policy.limits.cgroup.reset();
    policy.provisional = {};
    policy.remote = {};
    return policy.to_json();
}

std::string describe_job(const Job& job, const Files& files, const Environment& environment,
                         const std::vector<std::string>& tools) {
    std::string frames;
    const auto add = [&](std::string_view kind, std::string_view content) {
        frames += protocol::named_frame(kind, content);
    };
    for (const auto& [kind, text] : {std::pair{"source", &job.source},
                                     {"cwd", &job.cwd},
                                     {"agent", &job.agent},
                                     {"agent_version", &job.agent_version},
                                     {"tenant", &job.tenant},
                                     {"task", &job.task}}) {
        if (!text->empty()) add(kind, *text);
    }
    add("language", job.language);
    for (const auto& argument : job.argv) add("argument", argument);
    for (const auto& [kind, table] : {std::pair{"variable", &environment}, {"file", &files}}) {
        for (const auto& [name, content] : *table) add(kind, sys::format("{}{}{}", name, '\0', content));
    }
    for (const auto& [kind, time] :
         {std::pair{"timeout", job.timeout}, {"compile_timeout", job.compile_timeout}}) {
        if (time) add(kind, sys::format("{:.9f}", std::chrono::duration<double>{*time}.count()));
    }
    if (job.terminal) add("terminal", sys::format("{} {}", job.terminal->rows, job.terminal->columns));
    if (!job.input.empty() && !job.keep_input_open && !job.terminal)
        add("input_size", std::to_string(job.input.size()));
    if (job.on_stdout) add("stream", "stdout");
    if (job.on_stderr) add("stream", "stderr");
    for (const auto& name : tools) add("tool", name);
    return frames;
}

}  // namespace agentbox::remote
