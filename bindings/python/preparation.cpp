// Preparing a level, and making and storing images.

#include "convert.hpp"

namespace agentbox {
namespace {

ProgressCallback to_progress_callback(py::handle function) {
    if (function.ptr() == Py_None) return {};
    return [function](std::string_view line) {
        const GilHeld held;
        call_python(function, py::bytes{line});
    };
}

using ImageRow = std::tuple<std::string, std::string, std::uint64_t, std::uint64_t, std::string>;

ImageRow row_of(ImageInfo image) {
    return {std::move(image.name), std::move(image.digest), image.size, image.layers,
            std::move(image.configuration)};
}

void bind_store(py::module_& module) {
    const py::call_guard<GilReleased> released;
    using Text = const std::string&;
    module.def(
        "import_image",
        [](Text source, Text name, Text policy) {
            return import_image(source, name, Policy::from_json(policy));
        },
        released);
    module.def(
        "pull_image",
        [](Text reference, Text name, Text policy, py::handle on_progress) {
            return pull_image(reference, name, Policy::from_json(policy), to_progress_callback(on_progress));
        },
        released);
    module.def(
        "export_image",
        [](Text name, Text folder, Text policy) { export_image(name, folder, Policy::from_json(policy)); },
        released);
    module.def(
        "list_images",
        [] {
            std::vector<ImageRow> rows;
            for (auto& image : list_images()) rows.push_back(row_of(std::move(image)));
            return rows;
        },
        released);
    module.def(
        "find_image",
        [](Text name) {
            auto image = find_image(name);
            return image ? std::optional{row_of(std::move(*image))} : std::nullopt;
        },
        released);
    module.def("remove_image", remove_image, released);
    module.def("prune_images", prune_images, released);
    module.def(
        "build",
        [](Text context, Text name, Text policy, Text dockerfile, const Environment& arguments, Text target,
           bool pull, bool use_cache, py::handle on_progress) {
            return build(context, name, Policy::from_json(policy),
                         {dockerfile, arguments, target, pull, use_cache, to_progress_callback(on_progress)});
        },
        released);
}

}  // namespace

void bind_preparation(py::module_& module) {
    bind_store(module);
    const py::call_guard<GilReleased> released;
    using Text = const std::string&;
    module.def(
        "prepare",
        [](Text policy, py::handle on_progress, Text python) {
            prepare(Policy::from_json(policy).isolation.front(), to_progress_callback(on_progress), python);
        },
        released);
    module.def("unpack_image", [](Text policy) { return unpack_image(Policy::from_json(policy)); }, released);
    module.def(
        "build_image",
        [](Text folder, Text runtime, const std::vector<std::string>& packages, Text python) {
            build_image(folder, runtime, packages, python);
        },
        released);
}

}  // namespace agentbox
