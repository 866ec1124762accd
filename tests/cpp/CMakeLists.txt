find_package(Catch2 REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS filesystem)

# Optimising the tests takes longer than running them.
agentbox_precompiled(agentbox_test_headers -O0 ${CMAKE_CURRENT_SOURCE_DIR}/catch.hpp)
function(agentbox_compile_test target)
    agentbox_compile(${target} PRECOMPILED agentbox_test_headers ${ARGN})
    target_compile_options(${target} PRIVATE -O0)
endfunction()

function(agentbox_test_program name)
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
    add_executable(${name}_tests ${sources})
    agentbox_compile_test(${name}_tests GROUP_SIZE 5)
    target_include_directories(${name}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${name}_tests PRIVATE Catch2::Catch2WithMain ${ARGN})
    add_test(NAME ${name} COMMAND ${name}_tests)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# The unit tests mangle input for these, and scripts/fuzz gives them to libFuzzer.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
list(FILTER fuzz_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(agentbox_fuzz_targets STATIC ${fuzz_sources})
agentbox_compile(agentbox_fuzz_targets)
target_include_directories(agentbox_fuzz_targets PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(agentbox_fuzz_targets PRIVATE
    AGENTBOX_SAMPLE_LOG="${PROJECT_SOURCE_DIR}/tests/formats/audit-1.jsonl")
target_link_libraries(agentbox_fuzz_targets PUBLIC agentbox_leaks agentbox_http agentbox_dockerfile agentbox_report)

# Every build compiles it, but only one with libFuzzer can link it.
add_library(fuzzer_main OBJECT fuzz/main.cpp)
agentbox_compile(fuzzer_main)
target_link_libraries(fuzzer_main PRIVATE agentbox_fuzz_targets)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
    add_executable(fuzzer $<TARGET_OBJECTS:fuzzer_main>)
    agentbox_flags(fuzzer)
    target_link_libraries(fuzzer PRIVATE agentbox_fuzz_targets -fsanitize=fuzzer)
endif()

# The layers themselves, with no cell.
agentbox_test_program(unit agentbox_verify agentbox_guest agentbox_proxy agentbox_fuzz_targets)

# The shared library and the command, as a user has them.
agentbox_test_program(public agentbox Boost::filesystem Threads::Threads)
add_dependencies(public_tests agentbox_cli)
target_compile_definitions(public_tests PRIVATE AGENTBOX_COMMAND="$<TARGET_FILE:agentbox_cli>")

# tests/python/test_verify.py runs this.
add_executable(unconfined_probes unconfined/main.cpp)
agentbox_compile_test(unconfined_probes)
target_link_libraries(unconfined_probes PRIVATE agentbox_verify Boost::filesystem)

add_executable(remote_client remote_client/main.cpp)
agentbox_compile_test(remote_client)
target_link_libraries(remote_client PRIVATE agentbox)
