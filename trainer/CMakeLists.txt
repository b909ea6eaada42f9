if(NOT TARGET stepvault_mpi)
  return()
endif()
pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
if(NOT OPENBLAS_FOUND)
  message(STATUS "OpenBLAS not found: skipping stepvault-train")
  return()
endif()

file(GLOB trainer_sources CONFIGURE_DEPENDS *.c)
add_executable(stepvault-train ${trainer_sources})
target_link_libraries(stepvault-train PRIVATE
  stepvault_mpi PkgConfig::OPENBLAS PkgConfig::JANSSON PkgConfig::XXHASH m)
# These let the compiler vectorise the loops, and keep NaN and infinity as they are.
set_source_files_properties(kernels.c PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(stepvault-train PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS stepvault-train)
