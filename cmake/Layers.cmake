# The build tree has the installed tree's shape, so the library finds its helpers in both.
set(AGENTBOX_LIBRARY_DIR ${PROJECT_BINARY_DIR}/lib)
set(AGENTBOX_HELPER_DIR ${AGENTBOX_LIBRARY_DIR}/agentbox)

# Adds to a target the C++ files that are directly in these folders of src/, but for those after EXCEPT.
# The target can include those folders' headers, and reaches any other only by linking its layer. So an include
# that points the wrong way fails to build.
function(agentbox_add_folders target)
    cmake_parse_arguments(PARSE_ARGV 1 given "" "" EXCEPT)
    set(view ${PROJECT_BINARY_DIR}/layers/${target})
    file(REMOVE_RECURSE ${view})
    foreach(folder ${given_UNPARSED_ARGUMENTS})
        file(MAKE_DIRECTORY ${view}/${folder})
        file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.?pp)
        foreach(path ${paths})
            cmake_path(GET path FILENAME name)
            if(name MATCHES "\\.hpp$")
                file(CREATE_LINK ${path} ${view}/${folder}/${name} SYMBOLIC)
            elseif(NOT name IN_LIST given_EXCEPT)
                target_sources(${target} PRIVATE ${path})
            endif()
        endforeach()
    endforeach()
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${view}>)
endfunction()

# agentbox_layer(<name> <folder>... [EXCEPT <file>...] [OPTIONS <option>...] USES <target>...) builds folders of
# src/ as the static library agentbox_<name>. The options are those of agentbox_compile.
function(agentbox_layer name)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "EXCEPT;OPTIONS;USES")
    add_library(agentbox_${name} STATIC)
    agentbox_add_folders(agentbox_${name} ${layer_UNPARSED_ARGUMENTS} EXCEPT ${layer_EXCEPT})
    agentbox_compile(agentbox_${name} ${layer_OPTIONS})
    target_link_libraries(agentbox_${name} PUBLIC ${layer_USES})
endfunction()

# agentbox_helper(<target> <file> <source>... USES <target>...) builds a program, or a module if <file> ends in
# ".so", that is installed as <file> in the library's folder of helpers. A source is a file or folder of src/.
function(agentbox_helper target file)
    cmake_parse_arguments(PARSE_ARGV 2 helper "" "" USES)
    cmake_path(GET file STEM stem)
    cmake_path(GET file PARENT_PATH folder)
    if(file MATCHES "\\.so$")
        add_library(${target} MODULE)
    else()
        add_executable(${target})
    endif()
    foreach(source ${helper_UNPARSED_ARGUMENTS})
        if(source MATCHES "\\.cpp$")
            target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/${source})
        else()
            agentbox_add_folders(${target} ${source})
        endif()
    endforeach()
    agentbox_compile(${target})
    target_link_libraries(${target} PRIVATE ${helper_USES})
    set_target_properties(${target} PROPERTIES
        PREFIX ""
        OUTPUT_NAME ${stem}
        LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR}/${folder}
        RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR}/${folder})
    add_dependencies(agentbox ${target})
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/agentbox/${folder} COMPONENT runtime)
endfunction()

# Puts the scripts of src/ that match the patterns in a folder of the library's helpers.
function(agentbox_scripts folder)
    file(GLOB scripts CONFIGURE_DEPENDS ${ARGN})
    foreach(script ${scripts})
        cmake_path(GET script FILENAME name)
        configure_file(${script} ${AGENTBOX_HELPER_DIR}/${folder}/${name} COPYONLY)
    endforeach()
    install(FILES ${scripts} DESTINATION ${CMAKE_INSTALL_LIBDIR}/agentbox/${folder} COMPONENT runtime)
endfunction()
