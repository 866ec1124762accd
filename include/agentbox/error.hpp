#pragma once

#include <stdexcept>

#include <agentbox/export.hpp>
#include <string>

namespace agentbox {

/// The base class of agentbox's exceptions. A failure of the code in a cell is reported in Result instead.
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

/// A session's file could not be read, written, listed or removed.
class AGENTBOX_API FileError : public Error {
public:
    FileError(int error_number, const std::string& message) : Error{message}, error_number_{error_number} {}

    [[nodiscard]] int error_number() const { return error_number_; }

private:
    int error_number_;
};

/// Thrown by Result::check when the program did not exit with 0.
class AGENTBOX_API RunError : public Error {
public:
    using Error::Error;
};

}  // namespace agentbox
