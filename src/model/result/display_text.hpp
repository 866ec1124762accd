#pragma once

#include <string>

#include <agentbox/result.hpp>

namespace agentbox::results {

inline constexpr const char* plotly_type = "application/vnd.plotly.v1+json";

/// A display as text for a model. An image or a figure is one line, in brackets.
std::string display_text(const Display& display);

}  // namespace agentbox::results
