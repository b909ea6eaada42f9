# The package is plain Python, with the library, the command and the C declarations beside it in
# stepvault_libs/. Making them takes the C compiler alone.
set(libs ${CMAKE_CURRENT_BINARY_DIR}/stepvault_libs)
file(MAKE_DIRECTORY ${libs})

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/stepvault/*.h)
add_custom_command(OUTPUT ${libs}/declarations.h
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_C_COMPILER} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
    -DOUTPUT=${libs}/declarations.h -P ${CMAKE_CURRENT_SOURCE_DIR}/declarations.cmake
  DEPENDS ${headers} declarations.cmake
  VERBATIM)
add_custom_target(stepvault_python ALL DEPENDS ${libs}/declarations.h)
add_dependencies(stepvault_python stepvault)
if(TARGET stepvault_cli)
  add_dependencies(stepvault_python stepvault_cli)
endif()

if(SKBUILD)
  install(FILES ${libs}/declarations.h DESTINATION stepvault_libs COMPONENT python)
  # A wheel cannot hold symbolic links.
  install(PROGRAMS $<TARGET_FILE:stepvault> RENAME $<TARGET_SONAME_FILE_NAME:stepvault>
    DESTINATION stepvault_libs/lib COMPONENT python)
  set_target_properties(stepvault_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS stepvault_cli RUNTIME DESTINATION stepvault_libs/bin COMPONENT python)
else()
  # With this folder on PYTHONPATH, the package runs from its sources.
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/stepvault ${CMAKE_CURRENT_BINARY_DIR}/stepvault
    SYMBOLIC)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${libs}/lib SYMBOLIC)
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${libs}/bin SYMBOLIC)
endif()
