#include "features/languages/language_runtimes.hpp"

#include <unistd.h>

#include <algorithm>
#include <span>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/languages/source_inspection.hpp"
#include "levels/root/compile.hpp"
#include "levels/root/discovery.hpp"
#include "levels/root/users_and_storage.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/language_table.hpp"
#include "model/policy/narrowing.hpp"
#include "model/policy/network.hpp"

namespace agentbox::languages {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view thread_pool_variables =
    "OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS BLIS_NUM_THREADS NUMEXPR_NUM_THREADS "
    "NUMBA_NUM_THREADS RAYON_NUM_THREADS POLARS_MAX_THREADS GOMAXPROCS";

/// Whether a program exists only in the cell: the compiler's output, or a file in the workspace.
bool is_made_in_cell(const std::string& program) {
    return program.find('{') != std::string::npos ||
           (!program.starts_with('/') && program.find('/') != std::string::npos);
}

std::string substitute(std::string text, const std::map<std::string, std::string>& values) {
    if (text.find('{') == std::string::npos) return text;
    for (const auto& [name, value] : values) text = sys::replace_all(text, name, value);
    return text;
}

std::uint64_t memory_mebibytes(const Limits& limits) {
    const ByteSize installed{static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE)};
    return std::min(limits.memory.value_or(installed), installed).bytes / mebibytes(1).bytes;
}

/// Finds an unused name for the source. If the name `is_fixed`, as a Java class's is, the file moves to a
/// folder instead.
std::string free_name(const std::string& wanted, bool is_fixed,
                      const std::function<bool(const std::string&)>& is_taken, const std::string& tag) {
    const auto with = [&](const std::string& mark) {
        const fs::path path{wanted};
        return is_fixed || path.has_parent_path()
                   ? sys::format("main_{}/{}", mark, wanted)
                   : sys::format("{}_{}{}", path.stem().native(), mark, path.extension().native());
    };
    std::string name = tag.empty() ? wanted : with(tag);
    for (int number = 1; is_taken(name); ++number) name = with(tag + std::to_string(number));
    return name;
}

/// Makes a command of Go or Rust build the source's tests, in place of its `main`.
void compile_as_tests(const std::string& language, std::vector<std::string>& argv) {
    const auto build = std::ranges::find(argv, "build");
    if (language == "rust") {
        argv.insert(argv.end(), {"--test", "-C", "debug-assertions=on"});
    } else if (build != argv.end()) {
        *build = "test";
        argv.insert(build + 1, {"-c", "-vet=off", "-ldflags=-w"});
    } else {
        throw PolicyError{R"(languages.go.compile: to compile tests, it must be a "go build" command)"};
    }
}

fs::path chosen_python(const fs::path& python) {
    const auto name = python.has_parent_path() ? policy::host_path(python, {}) : python;
    if (const auto program = levels::find_program(name)) return *program;
    if (name.is_absolute()) sys::at_place("python", [&] { sys::resolve_existing(name); });
    throw PolicyError{sys::format("python: {} is not a program", sys::quoted(python.native()))};
}

}  // namespace

LanguageRuntimes::LanguageRuntimes(const Policy& policy, const fs::path& python, levels::RootPlan& root,
                                   levels::Runtimes runtimes, const CacheSettings& cache_settings)
    : runtimes_{std::move(runtimes)},
      table_{policy::language_table(policy)},
      has_proc_{policy.filesystem.proc} {
    runtimes_.is_image() ? locate_in_image(policy.filesystem.writable_root) : locate_on_host(python, root);
    if (!runtimes_.is_image()) caches_ = CompilerCaches{policy, table_, programs_, cache_settings, root};

    const auto memory = memory_mebibytes(policy.limits);
    sizes_ = {{"{threads}", std::to_string(levels::cores_for(policy.limits, sys::usable_cores()))},
              {"{memory_mib}", std::to_string(memory)},
              {"{stack_mib}", std::to_string(std::clamp<std::uint64_t>(memory / 16, 1, 1024))},
              {"{heap_mib}", std::to_string(memory * 7 / 10)}};
    fill_environment(policy, root);

    const Language& row = table_.at("python");
    const bool is_usual = row.compile.empty() && row.file == "main.py" && row.run.size() == 4 &&
                          sys::joined(std::span{row.run}.subspan(1), " ") == "-u -B {source}";
    if (is_usual && programs_.contains(row.run.front()))
        usual_python_ = expand("python", row.run, {{"{source}", row.file}});
}

void LanguageRuntimes::locate_on_host(const fs::path& python, levels::RootPlan& root) {
    if (!python.empty()) programs_["python3"] = chosen_python(python);
    std::set<std::string> located;
    const auto locate_once = [&](const std::vector<std::string>& command) {
        if (!command.empty() && located.insert(command.front()).second) locate(command, root);
    };
    locate_once(table_.at("python").run);  // First, so that its folder leads PATH.
    for (const auto& [name, language] : table_) {
        locate_once(language.compile);
        locate_once(language.run);
        for (const auto& path : language.expose) root.expose(policy::host_path(path, {}));
    }
    program_folders_.insert(program_folders_.end(), levels::system_program_folders.begin(),
                            levels::system_program_folders.end());
}

void LanguageRuntimes::locate_in_image(bool may_gain_programs) {
    if (const auto path = runtimes_.environment.find("PATH"); path != runtimes_.environment.end()) {
        for (const auto folder : sys::split(path->second, ":")) {
            if (folder.starts_with('/')) program_folders_.emplace_back(folder);
        }
    }
    if (program_folders_.empty())
        program_folders_.assign(levels::system_program_folders.begin(), levels::system_program_folders.end());
    for (const auto& [name, language] : table_) {
        for (const auto* command : {&language.compile, &language.run}) {
            if (command->empty() || is_made_in_cell(command->front())) continue;
            // A session may install it, or one that comes earlier on PATH.
            const auto program = may_gain_programs
                                     ? command->front()
                                     : runtimes_.find_program(command->front(), program_folders_);
            if (program) programs_[command->front()] = *program;
        }
    }
}

void LanguageRuntimes::locate(const std::vector<std::string>& command, levels::RootPlan& root) {
    if (is_made_in_cell(command.front())) return;
    const auto known = programs_.find(command.front());
    const auto program = known != programs_.end() ? known->second : levels::find_program(command.front());
    if (!program) return;
    programs_[command.front()] = *program;
    levels::expose_installation(root, *program);
    const std::string folder = program->parent_path();
    if (std::ranges::count(program_folders_, folder) +
            std::ranges::count(levels::system_program_folders, folder) ==
        0) {
        program_folders_.push_back(folder);
    }
}

void LanguageRuntimes::fill_environment(const Policy& policy, levels::RootPlan& root) {
    environment_ = {
        {"PATH", sys::joined(program_folders_, ":")},
        {"HOME", layout::home},
        {"USER", layout::user_name},
        // Git refuses to commit without an address. Any in its configuration comes before this one.
        {"EMAIL", "agent@agentbox.invalid"},
        {"LANG", "C.UTF-8"},
        {"GOTOOLCHAIN", "local"},
        // These tools would otherwise go online unasked, which is a violation.
        {"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
        {"npm_config_update_notifier", "false"},
        {"npm_config_audit", "false"},
        // The check for leaks needs ptrace, and without it fails every program built with AddressSanitizer.
        {"LSAN_OPTIONS", "detect_leaks=0"},
        {"GOMEMLIMIT", sizes_.at("{heap_mib}") + "MiB"},
        // pyarrow's allocator would start a thread at import, and a template may have only one.
        {"JE_ARROW_MALLOC_CONF", "background_thread:false"},
    };
    caches_.add_variables(environment_);
    if (policy.debuggers) environment_.erase("LSAN_OPTIONS");
    if (policy::has_users(policy))
        environment_.erase("USER");  // Init sets these two for each program's user.
    if (runtimes_.is_shown_as_built) environment_.erase("HOME");
    for (const auto name : sys::split(thread_pool_variables, " "))
        environment_[std::string{name}] = sizes_.at("{threads}");
    for (const auto& [name, value] : runtimes_.environment) {
        if (runtimes_.is_shown_as_built || !environment_.contains(name)) environment_[name] = value;
    }
    if (runtimes_.is_shown_as_built) levels::add_variables_for_image(environment_, policy);
    for (const auto& [name, value] : policy::network_variables(policy)) environment_[name] = value;
    if (const auto python = programs_.find(table_.at("python").run.front());
        python != programs_.end() && !runtimes_.is_image()) {
        if (const auto base = levels::expose_user_packages(root, python->second))
            environment_["PYTHONUSERBASE"] = *base;
    }
    for (const auto& [name, value] : policy.environment) environment_[name] = value;
}

Command LanguageRuntimes::expand(const std::string& language, std::vector<std::string> argv,
                                 const Values& values) const {
    Command command;
    if (!is_made_in_cell(argv.front())) {
        const auto program = programs_.find(argv.front());
        if (program == programs_.end() && runtimes_.is_image())
            throw PolicyError{sys::format("filesystem.image: it has no {}, which {} needs",
                                          sys::quoted(argv.front()), language)};
        if (program == programs_.end()) {
            const auto* built_in = policy::find_built_in(language, table_);
            throw HostError{sys::format(
                "{} needs {}, which was not found on this host.\n  Install it{} or add its folder to "
                "PATH, then make a new Sandbox.",
                language, sys::quoted(argv.front()),
                built_in == nullptr ? "" : sys::format(" (apt install {})", built_in->package))};
        }
        argv.front() = program->second;
        if (!has_proc_) {  // The loader would ask /proc what $ORIGIN is.
            command.environment["LD_ORIGIN_PATH"] =
                sys::parent_of(runtimes_.resolve(program->second).value_or("/"));
        }
    }
    for (auto& argument : argv) argument = substitute(substitute(std::move(argument), sizes_), values);
    command.argv = std::move(argv);
    return command;
}

bool LanguageRuntimes::is_python(const std::string& language) {
    const auto* built_in = policy::find_built_in(language);
    return built_in != nullptr && built_in->name == "python";
}

RunCommands LanguageRuntimes::commands(const std::string& language, std::string_view source,
                                       const std::string& source_folder,
                                       const std::function<bool(const std::string&)>& is_taken,
                                       const std::string& tag) const {
    const auto* built_in = policy::find_built_in(language, table_);
    const auto row = table_.find(built_in == nullptr ? language : std::string{built_in->name});
    if (row == table_.end() && language == "wasm")
        throw PolicyError{R"(language: "wasm" needs isolation = "wasm")"};
    if (row == table_.end()) {
        std::vector<std::string> names;
        names.reserve(table_.size());
        for (const auto& entry : table_) names.push_back(entry.first);
        throw PolicyError{
            sys::format("unknown language {}; {}", sys::quoted(language), sys::suggest(language, names))};
    }
    const auto& [name, how] = *row;
    Values values;
    const bool named_by_class = how.file.find("{class}") != std::string::npos;
    if (named_by_class) {
        const auto names = find_java_names(source);
        values = {{"{class}", names.file_class}, {"{main_class}", names.main_class}};
    }
    fs::path file = substitute(how.file, values);
    const auto alias = built_in != nullptr ? sys::lowercase(language) : "";
    if (alias == "mjs" || alias == "cjs") file.replace_extension(alias);
    RunCommands commands;
    commands.file = free_name(policy::check_file_name(file.native()), named_by_class, is_taken, tag);
    if (alias == "go-test") commands.file.insert(commands.file.rfind('.'), "_test");
    values["{build}"] = commands.build = tag.empty() ? layout::build : sys::join(layout::build, tag);
    values["{source}"] = commands.file;
    if (!how.compile.empty()) commands.compile = expand(name, how.compile, values);
    if (commands.compile && alias.ends_with("-test")) compile_as_tests(name, commands.compile->argv);
    values["{source}"] = sys::join(source_folder, commands.file);
    commands.run = expand(name, how.run, values);
    return commands;
}

RunCommands LanguageRuntimes::for_call(RunCommands commands, std::string_view source, const Files& files,
                                       const Environment& variables) const {
    if (!commands.compile) return commands;
    auto& compile = commands.compile->argv;
    if (const auto place = std::ranges::find(compile, "{siblings}"); place != compile.end()) {
        const auto siblings = sibling_sources(commands.file, source, files);
        compile.insert(compile.erase(place), siblings.begin(), siblings.end());
    }
    Environment all = variables;
    all.insert(environment_.begin(), environment_.end());
    const auto& classpath = all.try_emplace("CLASSPATH", ".").first->second;
    for (auto& argument : commands.run.argv) argument = substitute(argument, {{"{classpath}", classpath}});
    return commands;
}

}  // namespace agentbox::languages
