# Each test_NAME.c is one cmocka program, linked with the library's objects and support/.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c support/simulated/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC stepvault_objects PkgConfig::CMOCKA)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# This test takes out each of the collection protocol's checks in turn.
foreach(check sv_pin_check sv_check_kept sv_pins_list sv_log_catch_up sv_places_are_stale)
  target_link_options(test_interleaving PRIVATE LINKER:--wrap=${check})
endforeach()

# Stand-ins for NVIDIA's libraries. Since they are linked, opening those by name finds them.
foreach(double cuda:1 nccl:2)
  string(REPLACE ":" ";" double ${double})
  list(GET double 0 name)
  list(GET double 1 version)
  add_library(${name}_double SHARED doubles/${name}.c)
  target_include_directories(${name}_double PRIVATE
    . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(${name}_double PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doubles)
endforeach()
target_link_libraries(nccl_double PRIVATE cuda_double)
target_link_libraries(test_device PRIVATE cuda_double)
target_link_libraries(test_sharing PRIVATE cuda_double nccl_double)

find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(test_device_headers SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# These make allocations fail.
foreach(allocator malloc calloc realloc aligned_alloc strdup mmap)
  target_link_options(test_failures PRIVATE LINKER:--wrap=${allocator})
  target_link_options(test_failures_of_size PRIVATE LINKER:--wrap=${allocator})
endforeach()
