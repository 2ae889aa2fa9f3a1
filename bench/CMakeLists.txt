# Built for this very processor, since it measures that processor's limits.
add_library(tilewave_limits MODULE limits.cpp)
target_compile_options(tilewave_limits PRIVATE -O2 -ffp-contract=fast
  $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
set_target_properties(tilewave_limits PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
