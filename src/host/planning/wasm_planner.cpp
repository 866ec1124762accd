// The part of the planner that is for isolation = "wasm".

#include "host/planning/planner.hpp"
#include "levels/wasm/host/module_cache.hpp"

namespace agentbox::host {
namespace {

constexpr const char* compiled_name = "main.cwasm";

/// A compiler that its module has subverted can spoil only that module's entry, and only for its own tenant.
std::string all_that_makes_the_module(const Task& task, const Job& job, bool reads_files) {
    const auto& compile = task.steps.front().start;
    std::string bytes;
    protocol::Writer writer{bytes};
    writer.put(job.tenant);
    writer.put(compile.argv);
    writer.put(task.source);
    if (!reads_files) return bytes;
    writer.put(compile.environment);
    for (const auto& [name, content] : task.files) {
        writer.put(name);
        writer.put(content);
    }
    return bytes;
}

}  // namespace

void complete_for_wasm(Task& task, const Job& job, const levels::Wasmtime& wasmtime) {
    Step& run = task.steps.back();
    for (const auto& input : run.cell.inputs) run.start.argv.push_back(input.at);
    const bool is_c = job.language != "wasm";
    if (!task.compilation || (is_c && (!run.cell.inputs.empty() || !run.cell.overlay.empty())))
        return;  // A header may come from the host, and change.
    const levels::CachedModule cached{wasmtime.folder(), all_that_makes_the_module(task, job, is_c)};
    if (auto module = cached.load()) {
        task.compilation->result =
            std::make_unique<Result>(Result{.outcome = Outcome::exited, .exit_code = 0});
        task.compilation->result->files[compiled_name] = std::move(*module);
        return;
    }
    task.compilation->keep = [cached](const Result& compiler) {
        if (const auto module = compiler.files.find(compiled_name);
            compiler.ok() && module != compiler.files.end())
            cached.keep(module->second);
    };
}

}  // namespace agentbox::host
