# Preprocesses <stepvault/stepvault.h> into what cffi can parse: declarations and integer macros.

# cffi knows the standard types, so empty files stand in for the system's headers.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/empty_headers)
file(GLOB headers ${INCLUDE}/stepvault/*.h)
foreach(header ${headers})
  file(STRINGS ${header} includes REGEX "^#include <[a-z]+\\.h>")
  foreach(line ${includes})
    string(REGEX MATCH "[a-z]+\\.h" name "${line}")
    file(WRITE ${stubs}/${name} "")
  endforeach()
endforeach()

set(preprocess ${COMPILER} -E -P -nostdinc -I${stubs} -I${INCLUDE} "-D__attribute__(x)="
  ${INCLUDE}/stepvault/stepvault.h)
execute_process(COMMAND ${preprocess} OUTPUT_VARIABLE declarations COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${preprocess} -dM OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "#define SV_[A-Z0-9_]+ -?[0-9]+\n" constants "${macros}")
string(JOIN "" constants ${constants})
file(WRITE ${OUTPUT} "${constants}${declarations}")
