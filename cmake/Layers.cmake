# The build tree has the installed tree's shape, so the library finds its helpers in both.
set(AGENTBOX_LIBRARY_DIR ${PROJECT_BINARY_DIR}/lib)
set(AGENTBOX_HELPER_DIR ${AGENTBOX_LIBRARY_DIR}/agentbox)

# Lets a target include "<folder>/..." and no other part of src/. It reaches lower layers only by linking
# them, so an include that points the wrong way fails to build.
function(agentbox_own_headers target folder)
    set(view ${PROJECT_BINARY_DIR}/layers/${target})
    cmake_path(GET folder PARENT_PATH parent)
    file(MAKE_DIRECTORY ${view}/${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${view}/${folder} SYMBOLIC)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${view}>)
endfunction()

# agentbox_layer(<folder> [<option>...] [EXCEPT <file>...] USES <target>...) builds src/<folder> as agentbox_<name>.
# The options are those of agentbox_compile.
function(agentbox_layer folder)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "EXCEPT;USES")
    cmake_path(GET folder FILENAME name)
    set(directory ${PROJECT_SOURCE_DIR}/src/${folder})
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    list(TRANSFORM layer_EXCEPT PREPEND ${directory}/)
    list(REMOVE_ITEM sources ${layer_EXCEPT} "")
    add_library(agentbox_${name} STATIC ${sources})
    agentbox_compile(agentbox_${name} ${layer_UNPARSED_ARGUMENTS})
    agentbox_own_headers(agentbox_${name} ${folder})
    target_link_libraries(agentbox_${name} PUBLIC ${layer_USES})
endfunction()
