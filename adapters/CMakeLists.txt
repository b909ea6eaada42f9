# Rank groups over libraries that libstepvault itself does not link. The Python package needs none.
if(SKBUILD)
  return()
endif()

find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI not found: skipping stepvault_mpi and stepvault-train")
  return()
endif()

add_library(stepvault_mpi SHARED mpi.c)
add_library(stepvault::stepvault_mpi ALIAS stepvault_mpi)
target_link_libraries(stepvault_mpi PUBLIC stepvault MPI::MPI_C)
set_target_properties(stepvault_mpi PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
install(TARGETS stepvault_mpi EXPORT stepvault)

if(STEPVAULT_TESTS)
  add_executable(mpi-scenarios ${PROJECT_SOURCE_DIR}/tests/mpi/scenarios.c)
  target_link_libraries(mpi-scenarios PRIVATE stepvault_mpi)
endif()
