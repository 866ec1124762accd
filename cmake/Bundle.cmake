# A wheel or an npm package cannot ask for system packages, so it carries the helpers' libraries, with their
# licences. They go beside the template, the one folder of ours that is in a cell's root.
if(SKBUILD)
    set(bundle_component runtime)
else()
    set(bundle_component bundle EXCLUDE_FROM_ALL)
endif()
set(bundle_dir ${CMAKE_INSTALL_LIBDIR}/agentbox/python)
set_target_properties(agentbox_spawner agentbox_proxy_program agentbox_redaction agentbox_link agentbox_git
    PROPERTIES INSTALL_RPATH $ORIGIN/python)
set_target_properties(agentbox_template PROPERTIES INSTALL_RPATH $ORIGIN)

function(agentbox_bundle library soname package)
    file(REAL_PATH ${library} file)
    install(FILES ${file} RENAME ${soname} DESTINATION ${bundle_dir} COMPONENT ${bundle_component})
    install(FILES /usr/share/doc/${package}/copyright RENAME ${soname}.copyright OPTIONAL
        DESTINATION ${bundle_dir} COMPONENT ${bundle_component})
endfunction()

agentbox_bundle(${seccomp_LINK_LIBRARIES} libseccomp.so.2 libseccomp2)
agentbox_bundle(${cap_LINK_LIBRARIES} libcap.so.2 libcap2)
agentbox_bundle(${nl_LINK_LIBRARIES} libnl-3.so.200 libnl-3-200)

# RE2's soname differs from one distribution to the next.
list(GET re2_LINK_LIBRARIES 0 re2_library)
file(REAL_PATH ${re2_library} re2_file)
string(REGEX MATCH "libre2\\.so\\.([0-9]+)" re2_soname ${re2_file})
agentbox_bundle(${re2_library} ${re2_soname} libre2-${CMAKE_MATCH_1})
