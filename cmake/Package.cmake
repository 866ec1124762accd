# What a distribution's package has beyond the library and the command. `cpack` in the build tree makes a .deb.
set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH include_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/agentbox.pc.in agentbox.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/agentbox.pc DESTINATION ${pkgconfig_dir} COMPONENT development)

install(FILES packaging/agentbox.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT manual)
install(FILES packaging/completion.bash RENAME agentbox
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT manual)
install(FILES packaging/completion.zsh RENAME _agentbox
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions COMPONENT manual)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC COMPONENT manual)
install(DIRECTORY docs TYPE DOC COMPONENT manual)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The agentbox project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENTS_ALL runtime development manual)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "python3, ca-certificates, tzdata, libsqlite3-0, e2fsprogs, uidmap")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "runsc, qemu-system-x86, skopeo")
include(CPack)
