#pragma once

#include <string_view>

#include "base/sys/fd.hpp"

namespace agentbox::protocol {

/// Makes the file that an InputFile carries. The file is charged to its maker's memory and to no limit of the
/// cell's, so it is sealed against the program.
class InputFileMaker {
public:
    InputFileMaker();

    void add(std::string_view bytes);
    sys::Fd finish();

private:
    sys::Fd file_;
};

}  // namespace agentbox::protocol
