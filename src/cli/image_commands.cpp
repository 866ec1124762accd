#include "cli/commands.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/agentbox.hpp>
#include <nlohmann/json.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct ImageFlags {
    std::optional<std::string> path;
    std::string name;
    std::string reference;
    std::vector<std::string> names;
    std::string runtime = "python";
    std::vector<std::string> packages;
    BuildOptions build;
    std::vector<std::string> build_args;
    bool ignores_cache = false;
};
using SharedImageFlags = std::shared_ptr<ImageFlags>;

int print_digest(const std::string& digest) {
    write_to(STDOUT_FILENO, digest + "\n");
    return 0;
}

void print_progress(std::string_view line) {
    write_to(STDERR_FILENO, fmt::format("{}\n", line));
}

std::string rounded_size(std::uint64_t bytes) {
    const double megabytes = static_cast<double>(bytes) / 1e6;
    return megabytes < 1000 ? fmt::format("{:.1f} MB", megabytes)
                            : fmt::format("{:.1f} GB", megabytes / 1000);
}

int print_images(bool as_json) {
    const auto images = list_images();
    std::size_t width = 4;
    for (const auto& image : images) width = std::max(width, image.name.size());
    auto list = nlohmann::ordered_json::array();
    auto text = fmt::format("{:<{}}  {:<12}  {:>6}  {:>9}\n", "NAME", width, "DIGEST", "LAYERS", "SIZE");
    for (const auto& image : images) {
        list.push_back(
            {{"name", image.name}, {"digest", image.digest}, {"size", image.size}, {"layers", image.layers}});
        text += fmt::format("{:<{}}  {}  {:>6}  {:>9}\n", image.name, width,
                            image.digest.substr(image.digest.find(':') + 1, 12), image.layers,
                            rounded_size(image.size));
    }
    write_to(STDOUT_FILENO, as_json ? list.dump() + "\n" : text);
    return 0;
}

int run_build(const Commands& commands, ImageFlags& flags) try {
    for (const auto& argument : flags.build_args) {
        const auto equals = argument.find('=');
        if (equals == std::string::npos)
            throw PolicyError{"--build-arg: \"" + printable(argument) +
                              "\" has no value. Nothing is inherited, so write K=V"};
        flags.build.build_args[argument.substr(0, equals)] = argument.substr(equals + 1);
    }
    flags.build.use_cache = !flags.ignores_cache;
    flags.build.on_progress = print_progress;
    flags.build.sandbox = commands.recording.to_options();
    return print_digest(
        build(flags.path.value_or(""), flags.name, commands.policy.to_policy_for_images(), flags.build));
} catch (const RunError& error) {
    note(error.what());
    return 1;
}

void add_build_command(CLI::App& app, Commands& commands, const SharedImageFlags& flags) {
    auto& command = commands.add(app, "build", "Run a Dockerfile, and store the image",
                                 [&commands, flags] { return run_build(commands, *flags); });
    command.add_option("context", flags->path, "The folder that COPY reads")
        ->type_name("CONTEXT")
        ->required();
    command.add_option("-f,--file", flags->build.dockerfile, "By default, CONTEXT/Dockerfile")
        ->type_name("DOCKERFILE");
    command.add_option("-t,--tag", flags->name, "The image's name")->type_name("NAME")->required();
    add_repeatable(command, "--build-arg", "K=V", append_to(flags->build_args), "Give an ARG its value");
    command.add_option("--target", flags->build.target, "Build this stage, and not the last")
        ->type_name("STAGE");
    command.add_flag("--pull", flags->build.pull, "Pull the base images that are not stored");
    command.add_flag("--no-cache", flags->ignores_cache, "Run every step again");
    commands.policy.add_to(command);
    commands.recording.add_log_to(command);
}

void add_store_commands(CLI::App& image, Commands& commands, const SharedImageFlags& flags) {
    const auto policy = [&commands] { return commands.policy.to_policy_for_images(); };
    auto& pull = commands.add(image, "pull", "Store an image from a registry", [flags, policy] {
        return print_digest(pull_image(flags->reference, flags->name, policy(), print_progress));
    });
    pull.add_option("reference", flags->reference, "Such as python:3.12-slim")
        ->type_name("REFERENCE")
        ->required();
    pull.add_option("name", flags->name, "By default, the reference")->type_name("NAME");

    auto& add = commands.add(
        image, "import", "Store a root folder, a tar file of one, an OCI layout or a saved image",
        [flags, policy] {
            return print_digest(import_image(flags->path.value_or(""), flags->name, policy()));
        });
    add.add_option("path", flags->path)->type_name("PATH")->required();
    add.add_option("name", flags->name)->type_name("NAME")->required();

    auto& save = commands.add(image, "export", "Write an image as an OCI layout", [flags, policy] {
        export_image(flags->name, flags->path.value_or(""), policy());
        return 0;
    });
    save.add_option("name", flags->name)->type_name("NAME")->required();
    save.add_option("path", flags->path, "A new folder")->type_name("PATH")->required();
    for (auto* each : {&pull, &add, &save}) commands.policy.add_file_to(*each);

    commands.add(image, "list", "Show the stored images", [&commands] { return print_images(commands.json); })
        .add_flag("--json", commands.json, "As JSON instead of a table");
    const auto remove_all = [flags] {
        for (const auto& name : flags->names) remove_image(name);
        return 0;
    };
    commands.add(image, "remove", "Remove names, and the layers that nothing else uses", remove_all)
        .add_option("name", flags->names)
        ->type_name("NAME")
        ->required();
    commands.add(image, "prune", "Remove all that has no name and is not in use, and the cache of builds",
                 [] {
                     write_to(STDOUT_FILENO, fmt::format("freed {}\n", rounded_size(prune_images())));
                     return 0;
                 });
}

void add_path_commands(CLI::App& image, Commands& commands, const SharedImageFlags& flags) {
    auto& minimal =
        commands.add(image, "build", "Make a root with one runtime and no other program", [flags] {
            build_image(flags->path.value_or(""), flags->runtime, flags->packages);
            return 0;
        });
    minimal.add_option("folder", flags->path, "A new folder")->type_name("DIR")->required();
    minimal.add_option("--runtime", flags->runtime, "python, the default, or javascript")
        ->type_name("LANGUAGE");
    minimal.add_option("--package", flags->packages, "Add an installed Python package, and what it requires")
        ->type_name("NAME")
        ->allow_extra_args(false);

    auto& unpack =
        commands.add(image, "unpack", "Verify and cache an image, and print its digest", [&commands, flags] {
            Policy policy = commands.policy.to_policy();
            if (const auto& path = flags->path)
                policy.filesystem.image = std::filesystem::absolute(path->empty() ? "." : *path);
            return print_digest(unpack_image(policy));
        });
    unpack.add_option("image", flags->path, "By default, the policy's")->type_name("PATH");
    commands.policy.add_file_to(unpack);
}

}  // namespace

void add_image_commands(CLI::App& app, Commands& commands) {
    const auto flags = std::make_shared<ImageFlags>();
    add_build_command(app, commands, flags);
    auto* image = app.add_subcommand("image", "Manage the images that filesystem.image can name");
    image->require_subcommand(1);
    add_store_commands(*image, commands, flags);
    add_path_commands(*image, commands, flags);
}

}  // namespace agentbox::cli
