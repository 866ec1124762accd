#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/images.hpp>

#include "features/images/store.hpp"
#include "host/session/session_impl.hpp"
#include "levels/root/runtimes.hpp"

namespace agentbox::dockerfile {

/// What all the stages of one build share.
struct BuildContext {
    Policy policy;
    const BuildOptions& options;
    images::StoreLock lock{};

    void tell(std::string_view line) const {
        if (options.on_progress) options.on_progress(line);
    }
};

/// A session as root on one image, for one step of a build.
class StepCell {
public:
    /// With no grants, it has no network, inputs or secrets, so its files are the image's alone.
    enum class Grants : bool { none, of_policy };

    StepCell(const BuildContext& build, const images::StoredImage& image, Grants grants);

    [[nodiscard]] Session& session() { return session_; }
    [[nodiscard]] host::SessionImpl& impl() const { return detail::SessionAccess::impl_of(session_); }

private:
    Sandbox box_;
    Session session_;
};

/// An image that is being built.
class Stage {
public:
    Stage(const BuildContext& build, std::string configuration)
        : build_{&build}, configuration_{std::move(configuration)} {}

    [[nodiscard]] const std::string& configuration() const { return configuration_; }
    void set_configuration(std::string configuration) { configuration_ = std::move(configuration); }

    /// Puts it in the store as it is now.
    [[nodiscard]] images::StoredImage stored() const;
    [[nodiscard]] levels::Runtimes files() const;

    struct Step {
        std::string summary;
        std::string key;  ///< With the image so far, it must cover all that the step depends on.
        StepCell::Grants grants = StepCell::Grants::none;
        std::vector<std::string> left_out{};  ///< Folders whose changes do not go in the layer.
    };

    /// Adds a layer with what `action` changes, or the one that it made before.
    void add_layer(const Step& step, const std::function<void(StepCell&)>& action);

private:
    [[nodiscard]] std::optional<std::string> make_layer(const Step& step,
                                                        const std::function<void(StepCell&)>& action) const;

    const BuildContext* build_;
    std::string configuration_;
};

/// Passes on a tree, once `edit` has seen each entry. Those for which it returns false are dropped. The end
/// is not passed on.
class EditingSink final : public trees::Sink {
public:
    EditingSink(trees::Sink& next, std::function<bool(trees::Entry&)> edit)
        : next_{next}, edit_{std::move(edit)} {}

    void add(const trees::Entry& given) override;
    void begin_extent(trees::Extent extent) override;
    void add_bytes(std::string_view bytes) override;
    void finish() override {}

private:
    trees::Sink& next_;
    std::function<bool(trees::Entry&)> edit_;
    bool is_dropped_ = false;
};

}  // namespace agentbox::dockerfile
