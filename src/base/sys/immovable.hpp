#pragma once

/// Forbids copies and moves of a class that others point to, or whose destructor must run exactly once.
// NOLINTBEGIN(*-macro-parentheses): the argument is a type
#define AGENTBOX_IMMOVABLE(Class)            \
    Class(const Class&) = delete;            \
    Class(Class&&) = delete;                 \
    Class& operator=(const Class&) = delete; \
    Class& operator=(Class&&) = delete
// NOLINTEND(*-macro-parentheses)
