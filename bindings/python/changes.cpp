// The changes to an overlay.

#include "convert.hpp"

namespace agentbox {
namespace {

/// An opaque handle that Python carries from a session to apply().
struct CommonVersions {
    std::shared_ptr<overlay::CommonVersions> versions;
};

template <class Value>
void read_attribute(py::handle from, const char* name, Value& value) {
    value = from.attr(name).cast<Value>();
}

std::optional<Change::Version> to_version(py::handle from) {
    if (from.is_none()) return std::nullopt;
    Change::Version version;
    read_attribute(from, "data", version.data);
    read_attribute(from, "mode", version.mode);
    read_attribute(from, "is_link", version.is_link);
    return version;
}

/// Takes the package's Changes. The folder is left out, since only apply() needs it.
Changes to_changes(py::handle from) {
    Changes changes;
    for (const auto file : from.attr("files")) {
        changes.files.push_back({file.attr("path").cast<std::string>(), to_version(file.attr("before")),
                                 to_version(file.attr("after")), file.attr("conflict").cast<bool>(),
                                 file.attr("_stamp").cast<std::string>()});
    }
    read_attribute(from, "folders_added", changes.folders_added);
    read_attribute(from, "folders_deleted", changes.folders_deleted);
    read_attribute(from, "omitted", changes.omitted);
    read_attribute(from, "folder_modes", changes.folder_modes);
    read_attribute(from, "file_times", changes.file_times);
    return changes;
}

}  // namespace

py::tuple to_tuple(const Changes& changes) {
    const auto version = [](const std::optional<Change::Version>& each) -> py::object {
        if (!each) return py::none{};
        return py::make_tuple(each->data ? py::object{py::bytes{*each->data}} : py::none{}, each->mode,
                              each->is_link);
    };
    py::list files;
    for (const auto& [path, before, after, conflict, stamp] : changes.files)
        files.append(py::make_tuple(path, version(before), version(after), conflict, stamp));
    return py::make_tuple(
        py::bytes{changes.folder.native()}, files, changes.folders_added, changes.folders_deleted,
        changes.omitted, changes.folder_modes, changes.file_times,
        changes.common_versions ? py::cast(CommonVersions{changes.common_versions}) : py::none{});
}

void bind_changes(py::module_& module) {
    using Text = const std::string&;
    const py::class_<CommonVersions> common_versions{module, "CommonVersions"};
    module.def("diff", [](py::handle from) {
        return py::bytes{without_gil([changes = to_changes(from)] { return changes.diff(); })};
    });
    module.def("save_diff", [](py::handle from, Text file) {
        without_gil([&, changes = to_changes(from)] { changes.save_diff(file); });
    });
    module.def("apply", [](py::handle from, Text folder, const CommonVersions* common, bool git_settings,
                           const std::vector<std::string>& leave) {
        Changes changes = to_changes(from);
        changes.folder = folder;
        if (common != nullptr) changes.common_versions = common->versions;
        return without_gil([&] { return changes.apply({git_settings, leave}); });
    });
}

}  // namespace agentbox
