// Preparing a level, and building and unpacking images.

#include "convert.hpp"

namespace agentbox {

void bind_preparation(py::module_& module) {
    const py::call_guard<GilReleased> released;
    using Text = const std::string&;
    module.def(
        "prepare",
        [](Text policy, py::handle on_progress, Text python) {
            const auto tell = [on_progress](std::string_view line) {
                const GilHeld held;
                call_python(on_progress, py::bytes{line});
            };
            prepare(Policy::from_json(policy).isolation.front(), tell, python);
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
