# Compiles src/gpu/kernels ahead of time, to one code object for each target and operation.
set(TILEWAVE_GPU_TARGETS all CACHE STRING
    "GPU targets, as in gfx1151;sm_80. Also: all, or nothing for a CPU-only library")

file(GLOB gpu_operations CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.hip)
list(TRANSFORM gpu_operations REPLACE ".*/(.+)\\.hip" "\\1")
include(${CMAKE_CURRENT_LIST_DIR}/GpuTargets.cmake)
set(gpu_targets ${TILEWAVE_GPU_TARGETS})
if(gpu_targets STREQUAL all)
  set(gpu_targets ${all_gpu_targets})
endif()

# Finds clang 19 or later that has its own lld.
function(tilewave_find_gpu_compiler)
  # ROCm keeps its clang off the PATH, in its own folder or in the _rocm_sdk_core wheel.
  file(GLOB rocm_folders $ENV{ROCM_PATH}/llvm/bin /opt/rocm/llvm/bin /opt/rocm-*/llvm/bin
       $ENV{VIRTUAL_ENV}/lib/python*/site-packages/_rocm_sdk_core/lib/llvm/bin)
  foreach(name clang++-22 clang++-23 clang++-21 clang++-20 amdclang++ clang++-19 clang++)
    unset(compiler)
    find_program(compiler ${name} HINTS ${rocm_folders} NO_CACHE)
    execute_process(COMMAND ${compiler} -dumpversion OUTPUT_VARIABLE version ERROR_QUIET)
    execute_process(COMMAND ${compiler} -print-prog-name=ld.lld OUTPUT_VARIABLE linker ERROR_QUIET)
    if(version VERSION_GREATER_EQUAL 19 AND IS_ABSOLUTE "${linker}")
      set(TILEWAVE_GPU_COMPILER ${compiler} CACHE FILEPATH "The clang that builds GPU code")
      return()
    endif()
  endforeach()
endfunction()

if(gpu_targets AND NOT DEFINED TILEWAVE_GPU_COMPILER)
  tilewave_find_gpu_compiler()
endif()
if(gpu_targets AND NOT TILEWAVE_GPU_COMPILER)
  message(WARNING "Found no clang 19 or later with lld, so the library will be CPU-only.")
  set(gpu_targets "")
endif()

if(gpu_targets)
  execute_process(COMMAND ${TILEWAVE_GPU_COMPILER} --target=amdgcn-amd-amdhsa -nogpulib
                  --print-supported-cpus OUTPUT_QUIET ERROR_VARIABLE known_targets)
  execute_process(COMMAND ${TILEWAVE_GPU_COMPILER} --target=nvptx64-nvidia-cuda -nogpulib
                  --print-supported-cpus OUTPUT_QUIET ERROR_VARIABLE nvidia_targets)
  string(APPEND known_targets "${nvidia_targets}")
  foreach(target IN LISTS gpu_targets)
    gpu_trait_header(trait ${target})
    if(NOT trait)
      message(WARNING "Tilewave has no kernels for ${target}, so it is left out.")
      list(REMOVE_ITEM gpu_targets ${target})
    elseif(NOT known_targets MATCHES "\t${target}\n")
      message(WARNING "${TILEWAVE_GPU_COMPILER} does not know ${target}, so it is left out.")
      list(REMOVE_ITEM gpu_targets ${target})
    endif()
  endforeach()
endif()
if(gpu_targets)
  list(JOIN gpu_targets ", " listed)
  message(STATUS "GPU code for ${listed}, with ${TILEWAVE_GPU_COMPILER}")
else()
  message(STATUS "Building a CPU-only library")
endif()

# clang writes no dependency file for device code.
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.h)
foreach(header activation attention_call correlation dropout dtype gate heads index index_call
        matrices narrow quantizer sequences sparsity visibility winograd)
  list(APPEND kernel_headers ${PROJECT_SOURCE_DIR}/src/core/${header}.h)
endforeach()

# Compiles one file of kernels with the GPU compiler. The remaining arguments are its flags.
function(tilewave_compile_kernels output source)
  file(RELATIVE_PATH shown ${PROJECT_BINARY_DIR} ${output})
  get_filename_component(folder ${output} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${TILEWAVE_GPU_COMPILER} -std=c++20 -Wall -Wextra ${ARGN}
            -I${PROJECT_SOURCE_DIR}/src -c ${source} -o ${output}
    DEPENDS ${source} ${kernel_headers} COMMENT "Building ${shown}" VERBATIM)
endfunction()

function(tilewave_code_object result target operation)
  if(target MATCHES ^sm_)
    set(platform nvidia)
    set(output ${PROJECT_BINARY_DIR}/gpu/${operation}.${target}.ptx)
    set(least --cuda-gpu-arch=${target} --cuda-feature=+ptx78)
    if(operation STREQUAL fp8_matmul)
      # The loader leaves these out on an earlier GPU or driver, so they need no target of their own.
      set(least --cuda-gpu-arch=sm_89 --cuda-feature=+ptx84)
    endif()
    set(flags -x cuda --cuda-device-only -nocudainc -nocudalib ${least} -S
        --cuda-path=${PROJECT_BINARY_DIR}/no-cuda
        -Wno-unused-command-line-argument)
    if(operation MATCHES ^attention)
      # Or the values that the compiler keeps across the main loop would spill.
      list(APPEND flags -mllvm -disable-lsr -mllvm -sink-insts-to-avoid-spills)
    endif()
  else()
    set(platform amd)
    set(output ${PROJECT_BINARY_DIR}/gpu/${operation}.${target}.hsaco)
    # Every HIP 6 loads version 5. Generic targets need version 6.
    set(version 5)
    if(target MATCHES generic)
      set(version 6)
    endif()
    set(flags -x hip --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib
        --offload-arch=${target} -mcode-object-version=${version})
    # A call that nothing defines would otherwise fail only when a GPU loads the code.
    list(APPEND flags -Xoffload-linker --no-undefined)
    # Wide loads of the arguments would hold scalar registers, and spill. Chunks are vectors already.
    list(APPEND flags -mllvm -amdgpu-load-store-vectorizer=0)
  endif()
  gpu_trait_header(trait ${target})
  # A call would put the tiles in scratch memory, so everything is inlined.
  tilewave_compile_kernels(${output} ${PROJECT_SOURCE_DIR}/src/gpu/kernels/${operation}.hip ${flags}
    -O3 -mllvm -inline-threshold=100000 -include gpu/kernels/platform/device_code.h
    -DTW_PLATFORM_HEADER="gpu/kernels/platform/${platform}.h" -DTW_FAMILY_HEADER="${trait}")
  set(${result} ${output} PARENT_SCOPE)
endfunction()

# Makes the object library tilewave_code_objects, which defines tw::gpu::code_objects().
function(tilewave_embed_gpu_code)
  set(files "")
  set(embedded "")
  set(rows "")
  foreach(target IN LISTS gpu_targets)
    foreach(operation IN LISTS gpu_operations)
      tilewave_code_object(file ${target} ${operation})
      string(MAKE_C_IDENTIFIER tw_${operation}_${target} symbol)
      list(APPEND files ${file})
      string(APPEND embedded "TW_EMBED(${symbol}, \"${file}\")\n")
      string(APPEND rows "{\"${target}\", \"${operation}\", {${symbol}, ${symbol}_end}, "
             "\"${served_by_${target}}\"},\n")
    endforeach()
  endforeach()
  set(source ${PROJECT_BINARY_DIR}/gpu/embedded.cpp)
  configure_file(${PROJECT_SOURCE_DIR}/src/gpu/embedded.cpp.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${files}")
  add_library(tilewave_code_objects OBJECT ${source})
  target_include_directories(tilewave_code_objects PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # A compiler cache cannot see the files that the assembler includes.
  set_target_properties(tilewave_code_objects PROPERTIES CXX_COMPILER_LAUNCHER "")
endfunction()
