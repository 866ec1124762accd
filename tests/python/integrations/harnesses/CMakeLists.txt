# The Python package for a second interpreter, against the library that is already installed.
# Harbor needs a newer Python than .venv may have. scripts/setup builds this.
cmake_minimum_required(VERSION 3.22)
project(agentbox_for_harnesses CXX)

find_package(agentbox CONFIG REQUIRED)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3 CONFIG REQUIRED)

cmake_path(SET repository NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../..)
file(GLOB sources CONFIGURE_DEPENDS ${repository}/bindings/python/*.cpp)
pybind11_add_module(_native MODULE NO_EXTRAS ${sources})
target_link_libraries(_native PRIVATE agentbox::agentbox)
target_include_directories(_native PRIVATE ${repository}/src)
# With no optimization and in one piece, it compiles fastest.
set_target_properties(_native PROPERTIES CXX_STANDARD 20 UNITY_BUILD ON INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS _native LIBRARY DESTINATION ${Python_SITEARCH}/agentbox)
install(DIRECTORY ${repository}/bindings/python/agentbox DESTINATION ${Python_SITEARCH} PATTERN __pycache__ EXCLUDE)
