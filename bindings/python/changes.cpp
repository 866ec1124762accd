// The changes to an overlay.

#include "convert.hpp"

namespace agentbox {
namespace {

/// An opaque handle that Python carries from a session to apply().
struct CommonVersions {
    std::shared_ptr<overlay::CommonVersions> versions;
};

/// Likewise. Its Changes has nothing but `outside_diff`.
struct OutsideDiff {
    Changes holder;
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

std::vector<Change> to_change_list(const py::object& from) {
    std::vector<Change> changes;
    for (const auto file : from) {
        changes.push_back({file.attr("path").cast<std::string>(), to_version(file.attr("before")),
                           to_version(file.attr("after")), file.attr("conflict").cast<bool>(),
                           file.attr("_stamp").cast<std::string>()});
    }
    return changes;
}

py::list to_list(const std::vector<Change>& changes) {
    const auto version = [](const std::optional<Change::Version>& each) -> py::object {
        if (!each) return py::none{};
        return py::make_tuple(each->data ? py::object{py::bytes{*each->data}} : py::none{}, each->mode,
                              each->is_link);
    };
    py::list files;
    for (const auto& [path, before, after, conflict, stamp] : changes)
        files.append(py::make_tuple(path, version(before), version(after), conflict, stamp));
    return files;
}

/// Takes the package's Changes. The folder is left out, since only apply() needs it.
Changes to_changes(py::handle from) {
    Changes changes;
    changes.files = to_change_list(from.attr("files"));
    changes.git_settings = to_change_list(from.attr("git_settings"));
    if (const auto* outside = from.attr("_outside_diff").cast<const OutsideDiff*>())
        changes.outside_diff = outside->holder.outside_diff;
    for (const auto ref : from.attr("refs")) {
        auto& added = changes.refs.emplace_back();
        read_attribute(ref, "repository", added.repository);
        read_attribute(ref, "name", added.name);
        read_attribute(ref, "before", added.before);
        read_attribute(ref, "after", added.after);
        read_attribute(ref, "conflict", added.conflict);
    }
    read_attribute(from, "ignored", changes.ignored);
    read_attribute(from, "folders_added", changes.folders_added);
    read_attribute(from, "folders_deleted", changes.folders_deleted);
    read_attribute(from, "omitted", changes.omitted);
    read_attribute(from, "folder_modes", changes.folder_modes);
    read_attribute(from, "file_times", changes.file_times);
    return changes;
}

}  // namespace

py::tuple to_tuple(const Changes& changes) {
    py::list commits;
    for (const auto& [repository, id, author, subject] : changes.commits)
        commits.append(py::make_tuple(repository, id, author, subject));
    py::list refs;
    for (const auto& [repository, name, before, after, conflict] : changes.refs)
        refs.append(py::make_tuple(repository, name, before, after, conflict));
    return py::make_tuple(
        py::bytes{changes.folder.native()}, to_list(changes.files), changes.folders_added,
        changes.folders_deleted, changes.omitted, changes.folder_modes, changes.file_times, changes.ignored,
        commits, refs, to_list(changes.git_settings),
        OutsideDiff{Changes{.outside_diff = changes.outside_diff}}, changes.staged, changes.not_in_diff,
        changes.common_versions ? py::cast(CommonVersions{changes.common_versions}) : py::none{});
}

void bind_changes(py::module_& module) {
    using Text = const std::string&;
    const py::class_<CommonVersions> common_versions{module, "CommonVersions"};
    py::class_<OutsideDiff>{module, "OutsideDiff"}.def(py::pickle(
        [](const OutsideDiff& outside) {
            return py::make_tuple(py::bytes{outside.holder.encode_outside_diff()});
        },
        [](const py::tuple& state) {
            OutsideDiff outside;
            outside.holder.decode_outside_diff(state[0].cast<std::string_view>());
            return outside;
        }));
    module.def("diff", [](py::handle from, bool binary) {
        return py::bytes{without_gil([&, changes = to_changes(from)] { return changes.diff({binary}); })};
    });
    module.def("save_diff", [](py::handle from, Text file) {
        without_gil([&, changes = to_changes(from)] { changes.save_diff(file); });
    });
    module.def("save_outside_diff", [](py::handle from, Text folder) {
        without_gil([&, changes = to_changes(from)] { changes.save_outside_diff(folder); });
    });
    module.def("apply", [](py::handle from, Text folder, const CommonVersions* common, bool git_settings,
                           const std::vector<std::string>& leave, bool ignored) {
        Changes changes = to_changes(from);
        changes.folder = folder;
        if (common != nullptr) changes.common_versions = common->versions;
        return without_gil([&] { return changes.apply({git_settings, leave, ignored}); });
    });
}

}  // namespace agentbox
