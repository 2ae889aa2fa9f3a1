# A stand-in for HIP and for the CUDA driver, which runs host twins of the GPU kernels.
set(folder ${PROJECT_BINARY_DIR}/emulator)

add_library(emulated_gpu SHARED
  counters.cpp faults.cpp gpu.cpp instructions.cpp memory.cpp workgroup.cpp)
target_compile_options(emulated_gpu PRIVATE -O3 -mavx2 -mfma)
target_compile_definitions(emulated_gpu PRIVATE TW_TWIN_FOLDER="${folder}")
target_link_libraries(emulated_gpu PRIVATE ${CMAKE_DL_LIBS})
add_library(amdhip64 SHARED hip.cpp)
add_library(cuda SHARED cuda.cpp)
target_link_libraries(amdhip64 PRIVATE emulated_gpu)
target_link_libraries(cuda PRIVATE emulated_gpu)
set_target_properties(emulated_gpu amdhip64 cuda PROPERTIES CXX_VISIBILITY_PRESET default)
add_custom_target(emulator ALL DEPENDS amdhip64 cuda)
if(WIN32)
  # With no run paths, a DLL's dependencies must lie beside it.
  set_target_properties(emulated_gpu amdhip64 PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
  set_target_properties(amdhip64 PROPERTIES PREFIX "" OUTPUT_NAME amdhip64_7)
  target_compile_options(emulated_gpu PRIVATE -Wa,-muse-unaligned-vector-move)
  target_link_libraries(emulated_gpu PRIVATE shlwapi)
  target_link_options(emulated_gpu PRIVATE LINKER:--export-all-symbols,--exclude-libs=ALL)
  set(twin_flags --target=x86_64-w64-mingw32)
else()
  set_target_properties(emulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  set_target_properties(amdhip64 PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}/hip SOVERSION 6)
  set_target_properties(cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}/cuda SOVERSION 1)
  add_executable(sample_launches sample_launches.cpp)
  target_link_libraries(sample_launches PRIVATE tilewave_internal emulated_gpu)
  set_target_properties(sample_launches PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
  add_dependencies(emulator sample_launches)
  set(twin_flags -fPIC)
endif()

list(APPEND kernel_headers ${CMAKE_CURRENT_SOURCE_DIR}/twin_platform.h
     ${CMAKE_CURRENT_SOURCE_DIR}/hooks.h)

# The twins of some targets. The remaining arguments are macros that clang defines for those.
function(add_twins family pattern)
  set(members ${gpu_targets})
  list(FILTER members INCLUDE REGEX ${pattern})
  if(NOT members)
    return()
  endif()
  list(GET members 0 member)
  gpu_trait_header(trait ${member})
  list(TRANSFORM gpu_operations REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/gpu/kernels/\\0.hip"
       OUTPUT_VARIABLE sources)
  foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/broken.hip)
    get_filename_component(name ${source} NAME_WE)
    list(APPEND objects ${folder}/${name}.${family}.o)
    tilewave_compile_kernels(${folder}/${name}.${family}.o ${source} -x c++ -O2 ${twin_flags}
      -mavx2 -mfma -mf16c -fno-exceptions -fno-strict-aliasing -fvisibility=hidden ${ARGN}
      -I${CMAKE_CURRENT_SOURCE_DIR} -DTW_PLATFORM_HEADER="twin_platform.h"
      -DTW_FAMILY_HEADER="${trait}")
  endforeach()
  add_library(twins_${family} MODULE ${objects})
  target_link_libraries(twins_${family} PRIVATE emulated_gpu)
  set_target_properties(twins_${family} PROPERTIES
    LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${folder})
  add_dependencies(emulator twins_${family})
endfunction()

add_twins(cdna2 ^gfx90a -D__GFX9__ -D__gfx90a__)
add_twins(cdna "^gfx9(42|-4)" -D__GFX9__ -D__gfx942__)
add_twins(cdna4 "^gfx9(50|-4)" -D__GFX9__ -D__gfx950__)
add_twins(rdna2 ^gfx10)
add_twins(rdna3 ^gfx11)
add_twins(rdna4 ^gfx12)
add_twins(nvidia ^sm_ -D__NVPTX__ -D__CUDA_ARCH__=890)
