# How each target is compiled. Compiled alone, a small file spends most of its time on headers and templates that
# its neighbours use too. So files are compiled in groups, and against precompiled standard headers.

function(agentbox_flags target)
    set_target_properties(${target} PROPERTIES
        CXX_STANDARD 20
        CXX_STANDARD_REQUIRED ON
        CXX_SCAN_FOR_MODULES OFF
        POSITION_INDEPENDENT_CODE ON
        CXX_VISIBILITY_PRESET hidden
        VISIBILITY_INLINES_HIDDEN ON)
    target_compile_options(${target} PRIVATE
        -Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
        -ffunction-sections -fdata-sections $<$<BOOL:${AGENTBOX_WERROR}>:-Werror>)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
        target_compile_options(${target} PRIVATE -Wno-restrict) # It misfires on std::string.
    endif()
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
    # Symbols are bound at once: a fork that bound them lazily would copy pages to do it.
    target_link_options(${target} PRIVATE LINKER:--gc-sections LINKER:--as-needed LINKER:-z,relro,-z,now)
endfunction()

# Precompile headers only with GCC, which rereads the headers if a target's flags differ; Clang would refuse.
# Do not precompile under ccache, which by default stores nothing that used a precompiled header.
if(AGENTBOX_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS
   AND NOT "${CMAKE_CXX_COMPILER_LAUNCHER};${CMAKE_CXX_COMPILER}" MATCHES ccache)
    set(AGENTBOX_PRECOMPILES ON)
endif()

# agentbox_precompiled(<name> <optimization> <header>...) precompiles the standard headers and the others given.
# None of ours may be among them, or a layer would see one that it does not link.
function(agentbox_precompiled name optimization)
    if(NOT AGENTBOX_PRECOMPILES)
        return()
    endif()
    # A precompiled header is specific to its compiler. Embed the version, so an upgrade rebuilds it.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} --version OUTPUT_VARIABLE compiler)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
    file(CONFIGURE OUTPUT ${stem}.hpp CONTENT "/* ${compiler} */")
    file(CONFIGURE OUTPUT ${stem}.cpp CONTENT "")
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${stem}.cpp)
    agentbox_flags(${name})
    target_compile_options(${name} PRIVATE ${optimization})
    target_precompile_headers(${name} PRIVATE ${stem}.hpp <algorithm> <array> <atomic> <charconv> <chrono> <cmath>
        <condition_variable> <deque> <filesystem> <fstream> <functional> <future> <list> <map> <memory> <mutex>
        <optional> <random> <ranges> <set> <span> <sstream> <stop_token> <string> <thread> <unordered_map>
        <variant> <vector> ${ARGN})
endfunction()

# A group takes up to 700 MB to compile, so Ninja runs at most one compiler for each 900 MiB.
cmake_host_system_information(RESULT memory QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR compilers "${memory} / 900")
if(compilers LESS 1)
    set(compilers 1)
endif()
set_property(GLOBAL APPEND PROPERTY JOB_POOLS agentbox_compilers=${compilers})

function(agentbox_show_progress target)
    file(WRITE ${PROJECT_BINARY_DIR}/progress/${target} "")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
        COMMAND bash ${PROJECT_SOURCE_DIR}/cmake/show-progress ${PROJECT_BINARY_DIR}/progress ${target})
endfunction()

# agentbox_compile(<target> [HOT] [PRECOMPILED <name>] [GROUP_SIZE <n>] [TOGETHER "<file> <file>..."...])
#   HOT          It works on each byte of a transfer, or on each system call of a cell, so it gets -O2 and not -O1.
#   GROUP_SIZE   The most files in a group. A change recompiles its group, so keep one under about 15 seconds.
#   TOGETHER     Files, without ".cpp", that are a group of their own because they share a costly library.
function(agentbox_compile target)
    cmake_parse_arguments(PARSE_ARGV 1 given HOT "PRECOMPILED;GROUP_SIZE" TOGETHER)
    agentbox_flags(${target})
    set_target_properties(${target} PROPERTIES JOB_POOL_COMPILE agentbox_compilers)
    get_target_property(type ${target} TYPE)
    if(SKBUILD AND NOT type STREQUAL OBJECT_LIBRARY) # That has no link step for a command to follow.
        agentbox_show_progress(${target})
    endif()
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:$<IF:$<BOOL:${given_HOT}>,-O2,-O1>>)
    if(NOT AGENTBOX_UNITY)
        return()
    endif()

    # In a group, GCC takes each file for a header, and warns of a member whose type is private to it.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

    if(given_HOT)
        set(given_PRECOMPILED agentbox_hot_headers)
    elseif(NOT given_PRECOMPILED)
        set(given_PRECOMPILED agentbox_standard_headers)
    endif()
    if(AGENTBOX_PRECOMPILES)
        target_precompile_headers(${target} REUSE_FROM ${given_PRECOMPILED})
        target_compile_options(${target} PRIVATE -fPIC) # A program's -fPIE would not match the header's flags.
    endif()

    if(NOT given_GROUP_SIZE)
        set(given_GROUP_SIZE 13)
    endif()
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    set(count 0)
    foreach(source ${sources})
        cmake_path(GET source STEM name)
        set(group ${given_TOGETHER})
        list(FILTER group INCLUDE REGEX "(^| )${name}( |$)")
        if(group)
            string(REGEX REPLACE " .*" "" group ${group})
        else()
            math(EXPR group "${count} / ${given_GROUP_SIZE}")
            math(EXPR count "${count} + 1")
        endif()
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
    list(LENGTH sources count)
    if(count GREATER 1)
        set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    endif()
endfunction()
