# Whether this processor has all that the compiler's flags ask for: they then define no new macro.
function(processor_has result)
  set(macros_of ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null)
  execute_process(COMMAND ${macros_of} OUTPUT_VARIABLE own)
  execute_process(COMMAND ${macros_of} ${ARGN} OUTPUT_VARIABLE asked)
  string(COMPARE EQUAL "${own}" "${asked}" same)
  set(${result} ${same} PARENT_SCOPE)
endfunction()

# Builds src/cpu/kernels for one instruction set, as the object library tilewave_kernels_<name>.
# `header` describes the set; the remaining arguments are the compiler's flags for it.
function(tilewave_cpu_kernels name header)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/kernels/*.cpp)
  set(target tilewave_kernels_${name})
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE
    TW_ISA=${name} TW_ISA_NAME="${name}" TW_ISA_HEADER="${header}")
  # Optimised in every build type: the tile must be in registers, and std:: helpers inlined.
  # Newer GCCs split some multiply-adds unless told not to, so tiles would round differently.
  target_compile_options(${target} PRIVATE ${ARGN} -O2 -ffp-contract=fast -fno-math-errno
    -fno-exceptions $<$<CXX_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>)
  if(WIN32)
    # GCC spills wide vectors with aligned moves, though it aligns Windows' stack to only 16 bytes.
    target_compile_options(${target} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
  if(NOT TILEWAVE_SANITIZE)
    return()
  endif()
  # A sanitizer finds nothing in code that never runs, and each set takes it ten minutes to compile.
  processor_has(runs ${ARGN})
  if(runs)
    # The unrolled tiles otherwise take the compiler far longer.
    target_compile_options(${target} PRIVATE -O1 -g0 -fno-sanitize-address-use-after-scope)
  else()
    set_target_properties(${target} PROPERTIES CANNOT_RUN_HERE ON)
  endif()
endfunction()
