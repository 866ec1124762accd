// Runs a Dockerfile's stages, each when it is first needed.

#include <algorithm>
#include <set>

#include <agentbox/images.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "features/images/configuration.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/image_name.hpp"
#include "tools/dockerfile/copy.hpp"
#include "tools/dockerfile/run.hpp"
#include "tools/dockerfile/settings.hpp"

namespace agentbox::dockerfile {
namespace {

constexpr auto largest_dockerfile = mebibytes(4);

std::string read_limited(const std::filesystem::path& file) try {
    auto bytes = sys::read_all(sys::open_path(file, O_RDONLY).get(), largest_dockerfile.bytes);
    if (bytes.size() > largest_dockerfile.bytes)
        throw PolicyError{
            sys::format("{} is larger than {}", sys::quoted(file.native()), to_string(largest_dockerfile))};
    return bytes;
} catch (const std::system_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory) throw PolicyError{sys::explain_missing(file)};
    throw PolicyError{sys::format("cannot read {}: {}", sys::quoted(file.native()), error.code().message())};
}

IgnoreRules ignore_rules_for(const std::filesystem::path& context, const std::filesystem::path& dockerfile) {
    for (const std::filesystem::path& file :
         {std::filesystem::path{dockerfile.native() + ".dockerignore"}, context / ".dockerignore"}) {
        if (sys::try_status(file))
            return sys::at_place(file.native(), [&] { return IgnoreRules{read_limited(file)}; });
    }
    return IgnoreRules{};
}

Policy policy_for_steps(Policy policy) {
    policy.user = "root";
    policy.image_user = false;
    policy.filesystem.writable_root = true;
    policy.limits.session_lifetime.reset();
    return policy;
}

/// An error that already names its line.
struct LocatedError {
    std::exception_ptr error;
};

class Build {
public:
    Build(const std::filesystem::path& context, const std::filesystem::path& file, const Policy& policy,
          const BuildOptions& options)
        : name_{file.filename()},
          file_{parse(read_limited(file), name_)},
          build_{policy_for_steps(policy), options},
          context_{context, ignore_rules_for(context, file), policy.filesystem.hide} {
        const std::string architecture{images::host_architecture()};
        for (const std::string kind : {"TARGET", "BUILD"})
            global_arguments_.insert({{kind + "PLATFORM", "linux/" + architecture},
                                      {kind + "OS", "linux"},
                                      {kind + "ARCH", architecture},
                                      {kind + "VARIANT", ""}});
        for (const auto& instruction : file_.instructions)
            at_line(instruction, [&] { add_to_plan(instruction); });
        if (stages_.empty()) throw PolicyError{name_ + ": it has no FROM"};
    }

    std::string run(const std::string& image_name) {
        const auto& target = build_.options.target;
        const auto index = target.empty() ? stages_.size() - 1 : find_stage(target, stages_.size());
        if (!index) throw PolicyError{sys::format("{} has no stage {}", name_, sys::quoted(target))};
        const auto image = built(*index).stored();
        images::name_image(build_.lock, image, image_name);
        for (const auto& entry : build_.options.build_args) {
            if (!declared_.contains(entry.first))
                build_.tell(sys::format("no ARG has the name {}", sys::quoted(entry.first)));
        }
        return "sha256:" + image.digest;
    }

private:
    struct PlannedStage {
        const Instruction* from;
        std::string base;
        std::string name;
        std::vector<const Instruction*> instructions{};
        std::optional<Stage> result{};
        Environment arguments{};
    };

    template <class Action>
    void at_line(const Instruction& instruction, Action action) const {
        const auto located = [&]<class Thrown>(const std::exception& error) {
            return LocatedError{std::make_exception_ptr(
                Thrown{sys::format("{}:{}: {}", name_, instruction.line, error.what())})};
        };
        try {
            action();
        } catch (const RunError& error) {
            throw located.template operator()<RunError>(error);
        } catch (const HostError& error) {
            throw located.template operator()<HostError>(error);
        } catch (const std::runtime_error& error) {
            throw located.template operator()<PolicyError>(error);
        }
    }

    void add_to_plan(const Instruction& instruction) {
        const Expander expander{global_arguments_, file_.escape};
        if (instruction.keyword != "FROM") {
            if (!stages_.empty()) return stages_.back().instructions.push_back(&instruction);
            if (instruction.keyword != "ARG") throw PolicyError{"only ARG may come before the first FROM"};
            return declare(instruction, expander, global_arguments_);
        }
        const auto words = expander.words(instruction.text);
        if (words.size() != 1 && (words.size() != 3 || sys::uppercase(words[1]) != "AS"))
            throw PolicyError{"expected FROM IMAGE, or FROM IMAGE AS NAME"};
        stages_.push_back(
            {&instruction, words.front(), words.size() == 3 ? sys::lowercase(words.back()) : ""});
    }

    void declare(const Instruction& instruction, Expander expander, Environment& arguments) {
        for (const std::string_view word : raw_words(instruction.text, file_.escape)) {
            const std::string name{word.substr(0, word.find('='))};
            declared_.insert(name);
            if (const auto given = build_.options.build_args.find(name);
                given != build_.options.build_args.end()) {
                arguments[name] = given->second;
            } else if (name.size() < word.size()) {
                arguments[name] = expander.word(word.substr(name.size() + 1));
            } else if (const auto global = global_arguments_.find(name); global != global_arguments_.end()) {
                arguments[name] = std::string{global->second};
            }
            if (arguments.contains(name)) expander.variables.try_emplace(name, arguments[name]);
        }
    }

    /// Looks among the stages before `end`.
    [[nodiscard]] std::optional<std::size_t> find_stage(const std::string& name, std::size_t end) const {
        while (end-- > 0) {
            if (stages_[end].name == sys::lowercase(name) || name == std::to_string(end)) return end;
        }
        return std::nullopt;
    }

    images::StoredImage base_image(const std::string& name) const {
        if (build_.options.pull && !images::open_image_named(name))
            pull_image(name, {}, build_.policy, build_.options.on_progress);
        return images::require_image(name);
    }

    void begin_stage(PlannedStage& stage, std::size_t index) {
        for (const auto& flag : stage.from->flags) {
            const auto platform = Expander{global_arguments_, file_.escape}.word(flag.second);
            if (!(platform + "/").starts_with(sys::format("linux/{}/", images::host_architecture())))
                throw PolicyError{
                    sys::format("--platform={} is not this host's", sys::escape_controls(platform))};
        }
        std::string base = images::empty_configuration();
        if (const auto earlier = find_stage(stage.base, index)) {
            base = built(*earlier).configuration();
            stage.arguments = stages_[*earlier].arguments;
        } else if (stage.base != "scratch") {
            base = base_image(stage.base).configuration;
        }
        stage.result.emplace(build_, starting_from(base));
    }

    Stage& built(std::size_t index) {
        PlannedStage& stage = stages_[index];
        if (!stage.result) {
            at_line(*stage.from, [&] { begin_stage(stage, index); });
            announce(*stage.from);
            bool has_own_command = false;
            for (const Instruction* instruction : stage.instructions) {
                at_line(*instruction, [&] { carry_out(*instruction, index, has_own_command); });
                has_own_command = has_own_command || instruction->keyword == "CMD";
            }
        }
        return stage.result.value();  // NOLINT(bugprone-unchecked-optional-access): begin_stage has set it.
    }

    void announce(const Instruction& instruction) const {
        build_.tell(sys::format("[{}/{}] {}", &instruction - file_.instructions.data() + 1,
                                file_.instructions.size(), instruction.summary()));
    }

    void carry_out(const Instruction& instruction, std::size_t index, bool has_own_command) {
        Stage& stage = built(index);
        const auto variables = images::settings_in(stage.configuration()).environment;
        Environment arguments = stages_[index].arguments;
        std::erase_if(arguments, [&](const auto& argument) { return variables.contains(argument.first); });
        Expander expander{variables, file_.escape};
        expander.variables.insert(arguments.begin(), arguments.end());

        std::optional<ImageSource> from;
        for (const auto& [flag, value] : instruction.flags) {
            if (flag != "from") continue;
            const auto name = Expander{global_arguments_, file_.escape}.word(value);
            const auto earlier = find_stage(name, index);
            from.emplace(build_, earlier ? built(*earlier).stored() : base_image(name));
        }
        announce(instruction);
        const std::string& keyword = instruction.keyword;
        if (keyword == "ARG") return declare(instruction, expander, stages_[index].arguments);
        if (keyword == "RUN") return run_command(build_, stage, instruction, expander, arguments, context_);
        if (keyword == "COPY" || keyword == "ADD")
            return copy_files(build_, stage, instruction, expander, context_, from ? &*from : nullptr);
        stage.set_configuration(with_setting(stage.configuration(), instruction, expander, has_own_command));
        if (keyword == "WORKDIR") make_working_folder(stage, instruction);
    }

    /// A cell makes its working folder as it starts.
    static void make_working_folder(Stage& stage, const Instruction& instruction) {
        const auto files = stage.files();
        if (files.image.resolve(files.working_folder)) return;
        stage.add_layer({instruction.summary(), "WORKDIR"}, [&](StepCell& cell) {
            if (files.user.empty()) return;
            const auto owner = files.find_account(files.user);
            cell.impl().write_tree(protocol::Action::unpack_tree, "/", [&](const trees::Output& output) {
                trees::Encoder encoder{output};
                encoder.add(
                    {files.working_folder.substr(1), trees::Entry::Kind::folder, 0755, owner.id, owner.group,
                     std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count()});
                encoder.finish();
            });
        });
    }

    std::string name_;
    Dockerfile file_;
    BuildContext build_;
    ContextSource context_;
    Environment global_arguments_;
    std::set<std::string> declared_;
    std::vector<PlannedStage> stages_;
};

}  // namespace
}  // namespace agentbox::dockerfile

std::string agentbox::build(const std::filesystem::path& context, const std::string& name,
                            const Policy& policy, const BuildOptions& options) try {
    policy::checked_image_name(name);
    const auto folder = sys::resolve_existing(policy::host_path(context, {}));
    if (!is_directory(folder))
        throw PolicyError{
            sys::format("{} is not a folder; give a Dockerfile with -f", sys::quoted(context.native()))};
    const auto file =
        options.dockerfile.empty() ? folder / "Dockerfile" : policy::host_path(options.dockerfile, {});
    return sys::as_host_error([&] { return dockerfile::Build{folder, file, policy, options}.run(name); });
} catch (const dockerfile::LocatedError& located) {
    std::rethrow_exception(located.error);
}
