# Libraries behind the I/O engines.
pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)
find_library(AIO_LIBRARY aio REQUIRED)
target_link_libraries(stepvault_objects PUBLIC PkgConfig::URING ${AIO_LIBRARY})
