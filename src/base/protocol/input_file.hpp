#pragma once

#include <string_view>

#include "base/sys/fd.hpp"

namespace agentbox::protocol {

/// Makes the file that an InputFile carries. It is in the maker's memory, and counts against no limit of the
/// cell's, so the program must not be able to change it.
class InputFileMaker {
public:
    InputFileMaker();

    void add(std::string_view bytes);
    sys::Fd finish();

private:
    sys::Fd file_;
};

}  // namespace agentbox::protocol
