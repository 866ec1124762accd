#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <agentbox/preparation.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {

PreparationCommands::PreparationCommands(CLI::App& app, PolicyFlags& flags)
    : prepare_{app.add_subcommand("prepare", "Fetch or build what a level needs, once")},
      image_{
          app.add_subcommand("image", "Build or unpack a root for filesystem.image")->require_subcommand(1)},
      flags_{flags} {
    prepare_->add_option("level", level_, "microvm or wasm")->type_name("LEVEL")->required();

    auto* build = image_->add_subcommand("build", "Make a root with one runtime and no other program");
    build->add_option("folder", path_, "A new folder")->type_name("DIR")->required();
    build->add_option("--runtime", runtime_, "python, the default, or javascript")->type_name("LANGUAGE");
    build->add_option("--package", packages_, "Add an installed Python package, and what it requires")
        ->type_name("NAME")
        ->allow_extra_args(false);

    auto* unpack = image_->add_subcommand("unpack", "Verify and cache an image, and print its digest");
    unpack->add_option("image", path_, "By default, the policy's")->type_name("PATH");
    flags_.add_file_to(*unpack);
}

bool PreparationCommands::was_chosen() const {
    return prepare_->parsed() || image_->parsed();
}

void PreparationCommands::run() const {
    if (prepare_->parsed())
        return prepare(Policy::from_toml("", {"isolation=" + level_}).isolation.front(), note);
    if (image_->got_subcommand("build")) return build_image(path_.value_or(""), runtime_, packages_);
    Policy policy = flags_.to_policy();
    if (path_) policy.filesystem.image = std::filesystem::absolute(path_->empty() ? "." : *path_);
    write_to(STDOUT_FILENO, unpack_image(policy) + "\n");
}

}  // namespace agentbox::cli
