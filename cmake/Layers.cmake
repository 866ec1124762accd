# The build tree has the installed tree's shape, so the library finds its helpers in both.
set(AGENTBOX_LIBRARY_DIR ${PROJECT_BINARY_DIR}/lib)
set(AGENTBOX_HELPER_DIR ${AGENTBOX_LIBRARY_DIR}/agentbox)

function(agentbox_compile_options target)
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

# Lets a target include "<folder>/..." and no other part of src/. It reaches lower layers only by linking
# them, so an include that points the wrong way fails to build.
function(agentbox_own_headers target folder)
    set(view ${PROJECT_BINARY_DIR}/layers/${target})
    cmake_path(GET folder PARENT_PATH parent)
    file(MAKE_DIRECTORY ${view}/${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${view}/${folder} SYMBOLIC)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${view}>)
endfunction()

# agentbox_layer(<folder> [EXCEPT <file>...] USES <target>...) builds src/<folder> as agentbox_<name>.
function(agentbox_layer folder)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "EXCEPT;USES")
    cmake_path(GET folder FILENAME name)
    set(directory ${PROJECT_SOURCE_DIR}/src/${folder})
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    list(TRANSFORM layer_EXCEPT PREPEND ${directory}/)
    list(REMOVE_ITEM sources ${layer_EXCEPT} "")
    add_library(agentbox_${name} STATIC ${sources})
    agentbox_compile_options(agentbox_${name})
    agentbox_own_headers(agentbox_${name} ${folder})
    target_link_libraries(agentbox_${name} PUBLIC ${layer_USES})
endfunction()
