# Each fuzz_NAME.c is one libFuzzer program, seeded from corpus/NAME/ if that exists.
# Other test builds only compile it.
set(STEPVAULT_FUZZ_SECONDS 5 CACHE STRING "How long ctest runs each fuzzer")

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)
add_custom_target(fuzzers)
foreach(source ${fuzz_sources})
  get_filename_component(name ${source} NAME_WE)
  if(STEPVAULT_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
    string(REPLACE fuzz_ corpus/ corpus ${name})
    file(GLOB seeds LIST_DIRECTORIES true ${corpus})
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${corpus})
    add_test(NAME ${name} COMMAND ${name} -seed=1 -timeout=20 -verbosity=0
      -max_total_time=${STEPVAULT_FUZZ_SECONDS} ${corpus} ${seeds})
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE stepvault_objects)
endforeach()
