cmake_minimum_required(VERSION 3.22)
project(agentbox VERSION 0.1.0 DESCRIPTION "Runs an AI agent's code in a fresh Linux sandbox" LANGUAGES CXX)

option(AGENTBOX_PYTHON "Build the Python module" OFF)
option(AGENTBOX_TESTS "Build the tests and examples" OFF)
option(AGENTBOX_UNITY "Compile files in groups, which takes far less time" ON)
option(AGENTBOX_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# A change inside the library does not link its users again.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Compile.cmake)
include(cmake/Layers.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)
if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Bundle.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
    include(cmake/Package.cmake)
    add_subdirectory(bindings/node)
endif()

if(AGENTBOX_PYTHON)
    add_subdirectory(bindings/python)
endif()
if(AGENTBOX_TESTS)
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(scripts/schema)
    add_subdirectory(tests/cpp)
endif()
