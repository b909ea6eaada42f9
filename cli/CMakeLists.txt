# Each commands/NAME.c defines `const cli_command cli_command_NAME`; the table is made from the glob.
file(GLOB command_files CONFIGURE_DEPENDS commands/*.c)
set(command_list "")
foreach(file ${command_files})
  get_filename_component(name ${file} NAME_WE)
  string(APPEND command_list "CLI_COMMAND(${name})\n")
endforeach()
file(CONFIGURE OUTPUT generated/command_list.h CONTENT "${command_list}")

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
add_executable(stepvault_cli ${cli_sources})
target_include_directories(stepvault_cli PRIVATE . ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(stepvault_cli PRIVATE stepvault PkgConfig::JANSSON m)
file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(stepvault_cli PROPERTIES
  OUTPUT_NAME stepvault INSTALL_RPATH "$ORIGIN/${library_from_program}")
install(TARGETS stepvault_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})

# Installs what `stepvault ARGN` prints.
function(install_output name destination)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/generated/${name})
  list(JOIN ARGN " " arguments)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:stepvault_cli>\" ${arguments}
    OUTPUT_FILE \"${file}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${file} DESTINATION ${destination})
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  install_output(stepvault.1 ${CMAKE_INSTALL_MANDIR}/man1 man)
  install_output(stepvault ${CMAKE_INSTALL_DATADIR}/bash-completion/completions completion bash)
  install_output(_stepvault ${CMAKE_INSTALL_DATADIR}/zsh/site-functions completion zsh)
  install_output(stepvault.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d completion fish)
endif()
