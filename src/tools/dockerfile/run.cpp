#include "tools/dockerfile/run.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include <nlohmann/json.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/images/configuration.hpp"
#include "tools/dockerfile/settings.hpp"

namespace agentbox::dockerfile {
namespace {

constexpr const char* script_path = "/dev/shm/heredoc";  // That place is in no layer.
constexpr std::size_t longest_output_line = 4096;
constexpr std::size_t most_lines_in_error = 10;

struct RunCommand {
    std::vector<std::string> argv;
    std::string script{};  ///< To be written at script_path.
};

RunCommand command_of(const Instruction& instruction, const Stage& stage) {
    if (instruction.list) return {*instruction.list};
    std::string text = instruction.text;
    if (instruction.heredocs.size() == 1 && text.starts_with("<<") && raw_words(text, '\\').size() == 1) {
        text = instruction.heredocs.front().content();
    } else {
        for (const auto& heredoc : instruction.heredocs) text += "\n" + heredoc.body + heredoc.name;
    }
    if (!text.starts_with("#!") || instruction.heredocs.empty()) {
        auto argv = shell_of(stage.configuration());
        argv.push_back(text);
        return {argv};
    }
    const auto first_line = sys::trim(std::string_view{text}.substr(2, text.find('\n') - 2));
    const auto program = first_line.substr(0, first_line.find_first_of(" \t"));
    RunCommand command{{std::string{program}}, text};
    if (const auto argument = sys::trim(first_line.substr(program.size())); !argument.empty())
        command.argv.emplace_back(argument);
    command.argv.emplace_back(script_path);
    return command;
}

/// A bind of the context is copied in and left out of the layer, so that .dockerignore applies and writes
/// work.
struct BoundPath {
    std::string source;
    std::string target;
};

struct RunMounts {
    std::vector<std::string> targets;
    std::vector<BoundPath> binds;
};

void add_mount(RunMounts& mounts, const std::string& flag, const std::string& working_folder) {
    std::map<std::string, std::string> options{{"type", "bind"}, {"source", "."}};
    for (const auto option : sys::split(flag, ",")) {
        auto key = sys::lowercase(option.substr(0, option.find('=')));
        const auto value = option.substr(std::min(option.size(), key.size() + 1));
        if (key == "dst" || key == "destination") key = "target";
        options[key == "src" ? "source" : key] = value;
    }
    const std::string& type = options["type"];
    if (type != "bind" && type != "cache" && type != "tmpfs")
        throw PolicyError{sys::format("RUN --mount=type={} is not supported{}", sys::escape_controls(type),
                                      type == "secret" ? "; use the policy's secrets" : "")};
    if (options.contains("from"))
        throw PolicyError{"RUN --mount with from= is not supported; use COPY --from"};
    const std::string target = (std::filesystem::path{"/"} / working_folder / options["target"] / "")
                                   .lexically_normal()
                                   .parent_path();
    if (options["target"].empty() || target == "/")
        throw PolicyError{"RUN --mount needs a target other than /"};
    mounts.targets.push_back(target);
    if (type == "bind") mounts.binds.push_back({options["source"], target});
}

void pack_mounts(const RunMounts& mounts, const Stage& stage, ContextSource& context, trees::Sink& sink) {
    for (const auto& target : mounts.targets) {
        if (std::ranges::count(mounts.binds, target, &BoundPath::target) == 0 &&
            !stage.files().image.resolve(target))
            sink.add({target.substr(1), trees::Entry::Kind::folder, 0777});
    }
    for (const auto& bind : mounts.binds) {
        const auto matches = context.matches_of(bind.source);
        if (matches.size() != 1)
            throw PolicyError{sys::format("{} does not exist in the context", sys::quoted(bind.source))};
        EditingSink placed{sink, [top = bind.target.substr(1)](trees::Entry& entry) {
                               entry.path = entry.path.empty() ? top : top + "/" + entry.path;
                               if (entry.kind == trees::Entry::Kind::hard_link)
                                   entry.target = top + "/" + entry.target;
                               return true;
                           }};
        context.pack(matches.front(), placed);
    }
    sink.finish();
}

/// Inputs may be too large to read for each step. But no file changes without its time of change.
std::string stamp_of_inputs(const std::vector<ReadPath>& inputs) {
    namespace fs = std::filesystem;
    std::set<std::string> stamps;
    const auto add = [&](const fs::path& path) {
        if (const auto status = sys::try_status(path))
            stamps.insert(sys::format("{} {} {}", sys::nanoseconds_of(status->st_ctim), status->st_size,
                                      path.native()));
    };
    for (const auto& input : inputs) {
        const fs::path top = sys::resolve_existing(input.host);
        add(top);
        if (!fs::is_directory(top)) continue;
        for (const auto& each :
             fs::recursive_directory_iterator{top, fs::directory_options::skip_permission_denied})
            add(each.path());
    }
    crypto::Sha256 hash;
    for (const auto& stamp : stamps) hash.add(stamp + '\0');
    return hash.finish();
}

/// What the policy gives a command may change what it makes.
std::string grants_of(const Policy& policy) {
    const auto whole = nlohmann::json::parse(policy.to_json());
    return nlohmann::json{whole["network"]["allow"], whole["environment"], whole["filesystem"]["read"],
                          whole["secrets"], stamp_of_inputs(policy.filesystem.read)}
        .dump();
}

/// Passes on a step's output a line at a time, and keeps the last lines for an error.
class OutputLines {
public:
    explicit OutputLines(const BuildContext& build) : build_{build} {}

    [[nodiscard]] OutputCallback callback(std::size_t stream) {
        return [this, stream](std::string_view bytes) {
            for (const char letter : bytes) {
                const bool ends = letter == '\n' || letter == '\r';
                if (!ends) partial_.at(stream) += letter;
                if (ends || partial_.at(stream).size() >= longest_output_line) flush(stream);
            }
        };
    }

    void flush(std::size_t stream) {
        if (partial_.at(stream).empty()) return;
        build_.tell(last_.emplace_back("  " + sys::escape_controls(sys::replace_all(
                                                  std::exchange(partial_.at(stream), {}), "\t", " "))));
        if (last_.size() > most_lines_in_error) last_.erase(last_.begin());
    }

    [[nodiscard]] const std::vector<std::string>& last() const { return last_; }

private:
    const BuildContext& build_;
    std::array<std::string, 2> partial_;
    std::vector<std::string> last_;
};

/// The usual hints are for a model, which cannot change the policy.
std::string hint_for_builder(const Violation& violation) {
    if (violation.kind != Violation::Kind::network || violation.severity != Severity::high)
        return violation.hint;
    return "A build reaches only the policy's hosts. Add --allow HOST, or for apt --allow http://HOST.";
}

void run_to_the_end(const BuildContext& build, Session& session, Job job) {
    OutputLines output{build};
    job.on_stdout = output.callback(0);
    job.on_stderr = output.callback(1);
    const Result result = session.exec(std::move(job));
    output.flush(0);
    output.flush(1);
    std::vector<std::string> lines = output.last();  // Progress may go to a log that nobody reads.
    for (const auto& violation : result.violations) {
        if (violation.severity == Severity::low && violation.kind != Violation::Kind::limit) continue;
        const auto line = sys::format("  blocked: {} {}. {}", to_string(violation.kind), violation.target,
                                      hint_for_builder(violation));
        result.ok() ? build.tell(line) : lines.push_back(line);
    }
    if (result.ok()) return;
    lines.insert(lines.begin(), "the command " + result.summary());
    throw RunError{sys::joined(lines, "\n")};
}

}  // namespace

void run_command(const BuildContext& build, Stage& stage, const Instruction& instruction,
                 const Expander& expander, const Environment& arguments, ContextSource& context) {
    const auto settings = images::settings_in(stage.configuration());
    const RunCommand command = command_of(instruction, stage);
    if (command.argv.empty()) throw PolicyError{"RUN needs a command"};
    RunMounts mounts;
    bool has_network = true;
    for (const auto& [name, value] : instruction.flags) {
        if (name == "mount") add_mount(mounts, expander.word(value), settings.working_folder);
        if (name == "network" && value != "none" && value != "default")
            throw PolicyError{sys::format("RUN --network={} is not supported", sys::escape_controls(value))};
        if (name == "network") has_network = value != "none";
    }

    crypto::Sha256 key;
    trees::Encoder encoder{[&key](std::string_view bytes) { key.add(bytes); }};
    EditingSink timeless{encoder, [](trees::Entry& entry) {
                             entry.modified = 0;
                             return true;
                         }};
    pack_mounts(mounts, stage, context, timeless);
    encoder.finish();
    key.add(nlohmann::json{"RUN", command.argv, command.script, arguments, mounts.targets, has_network,
                           grants_of(build.policy)}
                .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));

    stage.add_layer({.summary = instruction.summary(),
                     .key = key.finish(),
                     .grants = StepCell::Grants::of_policy,
                     .left_out = mounts.targets},
                    [&](StepCell& cell) {
                        if (!has_network && !build.policy.network.allow.empty()) cell.session().tighten({});
                        if (!command.script.empty()) cell.session().write_file(script_path, command.script);
                        if (!mounts.targets.empty()) {
                            cell.impl().write_tree(protocol::Action::unpack_tree, "/",
                                                   [&](const trees::Output& output) {
                                                       trees::Encoder files{output};
                                                       pack_mounts(mounts, stage, context, files);
                                                   });
                        }
                        run_to_the_end(build, cell.session(),
                                       {.argv = command.argv, .env = arguments, .user = settings.user});
                    });
}

}  // namespace agentbox::dockerfile
