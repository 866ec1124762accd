#pragma once

#include <stdexcept>

#include <agentbox/export.hpp>

namespace agentbox {

/// The base of all that agentbox throws. What the code in a cell does is never an error: see Result.
class AGENTBOX_API Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The request is wrong: a bad policy, job or path.
class AGENTBOX_API PolicyError : public Error {
public:
    using Error::Error;
};

/// This machine cannot do what was asked.
class AGENTBOX_API HostError : public Error {
public:
    using Error::Error;
};

/// Thrown by Result::check when the program did not exit with 0.
class AGENTBOX_API RunError : public Error {
public:
    using Error::Error;
};

}  // namespace agentbox
